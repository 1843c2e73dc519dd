"""What a repair did, and the verdict on it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from hiconcept_jax.audit.check_record import CheckRecord
from hiconcept_jax.text.excerpts import counted
from hiconcept_jax.trials.standards import STANDARDS

_MOST_LEAD, _MOST_MOVED = 0.02, 0.05  # Flips above the control: into the class, and into any.
_MOST_LOSS = 0.01  # Of accuracy.
_MOST_CHANGED = 0.05  # Of the predictions, where no label tells whether a change is for the worse.


@dataclasses.dataclass(frozen=True)
class RepairRecord:
    """What `repair.json` holds. Until the proof ends, it has only `job`."""

    job: dict[str, Any]  # All that decides the result.
    counter_examples: int = 0
    held: int = 0  # Texts whose predictions were held in place.
    repaired: bool = False
    verdict: tuple[str, ...] = ()
    proof: CheckRecord | None = None


def judged(proof: CheckRecord) -> tuple[bool, tuple[str, ...]]:
    """Returns whether the faults are gone at no great cost, and sentences that say so."""
    assert proof.diff
    verdicts = [*_faults(proof), _cost(proof)]
    return all(good for good, _ in verdicts), tuple(sentence for _, sentence in verdicts)


def _faults(proof: CheckRecord) -> Iterator[tuple[bool, str]]:
    assert proof.diff
    for old, new in zip(proof.diff.old_tests, proof.tests, strict=True):
        figures = (
            f"{old.flips:,} of {old.texts:,} unseen texts flipped, and now {new.flips:,} of "
            f"{new.texts:,} do ({new.rate:.1%}; control {new.control_rate or 0:.1%}). "
            f"The push toward {new.label} went from "
            f"{old.shift:+.2f} to {new.shift:+.2f} in log-odds."
        )
        if not new.passed or new.rate - (new.control_rate or 0) > _MOST_LEAD:
            yield False, f"The fault {new.finding} remains: {figures}"
        elif new.any_rate - (new.any_control_rate or 0) > _MOST_MOVED:
            yield (
                False,
                (
                    f"The fault {new.finding} has moved to other classes: its edit now flips "
                    f"{new.any_rate:.1%} of unseen texts (control {new.any_control_rate or 0:.1%})."
                ),
            )
        elif old.passed:
            yield False, f"These rows do not show {new.finding}, so nothing is proven: {figures}"
        else:
            yield True, f"{new.finding} is repaired: {figures}"


def _cost(proof: CheckRecord) -> tuple[bool, str]:
    assert proof.diff
    if not (accuracy := proof.diff.accuracy):
        changed = len(proof.diff.changed) / proof.rows
        sentence = f"Without labels, accuracy is not known. {changed:.1%} of predictions changed."
        return changed <= _MOST_CHANGED, sentence
    loss = (accuracy.broken - accuracy.fixed) / accuracy.rows
    way = "fell" if loss > 0 else "rose" if loss < 0 else "stayed"
    way += f" by {counted(abs(accuracy.broken - accuracy.fixed), 'row')}" * bool(loss)
    sentence = f"Accuracy {way}: {accuracy.old:.1%} before, and {accuracy.new:.1%} now."
    within_chance = loss and accuracy.p_value > STANDARDS.level
    return loss <= _MOST_LOSS, sentence + " Chance could explain that." * bool(within_chance)
