"""What changed between two models on the same rows. Equal accuracy can hide many changes."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.relevance import relevance_costs, word_relevance
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers
from hiconcept_jax.models.served import ServedClassifier
from hiconcept_jax.trials.edit_tests import EditResult
from hiconcept_jax.trials.sample import Example, Sample, keyed_words, unkeyed
from hiconcept_jax.trials.standards import STANDARDS

_RELEVANCE_TEXTS, _RELEVANCE_TOKENS = 1000, 15_000
_WORDS, _FEWEST_TEXTS, _LEAST_MOVE = 15, 5, 0.02
_QUOTED_ROWS = 300


@dataclasses.dataclass(frozen=True)
class AccuracyChange:
    """How both models do in the labelled rows of one class, or in all of them."""

    label: str
    rows: int
    old: float
    new: float
    fixed: int
    broken: int
    p_value: float  # McNemar's, two-sided. For a class, corrected for the other classes.


@dataclasses.dataclass(frozen=True)
class MovedWord:
    """A word's mean share of the relevance, in the texts that hold it."""

    word: str
    field: str | None
    texts: int
    old: float
    new: float


@dataclasses.dataclass(frozen=True)
class Diff:
    changed: list[int]  # Rows with another prediction.
    fixed: list[int] | None  # None without labels.
    broken: list[int] | None
    value_change: tuple[float, float] | None  # A regression's: the mean, and the largest.
    accuracy: AccuracyChange | None
    classes: list[AccuracyChange]  # Those with a fixed or broken row, the largest loss first.
    old_tests: list[EditResult]
    newly_passing: list[str]
    newly_failing: list[str]
    words: list[MovedWord]
    examples: list[Example]  # `predicted` is the old model's, and `predicted_edited` the new one's.

    @property
    def is_worse(self) -> bool:
        """Whether the new model is wrong more often, beyond what chance could explain.

        A class that loses more than the least effect counts too, unless the whole is better.
        """

        def is_clear(change: AccuracyChange, loss: float) -> bool:
            return change.p_value <= STANDARDS.level and change.old - change.new > loss

        if self.accuracy is None or self.accuracy.p_value <= STANDARDS.level:
            return self.accuracy is not None and is_clear(self.accuracy, 0)
        return any(is_clear(change, STANDARDS.least_effect) for change in self.classes)


def diff_models(
    old: Sample, new: Sample, old_tests: Sequence[EditResult], new_tests: Sequence[EditResult]
) -> Diff:
    """Both samples hold the same rows. Their classes may stand in another order."""
    order = [old.classifier.class_names.index(name) for name in new.classifier.class_names]
    output, source, chosen = new.classifier.output, new.rows.source_rows, old.chosen[:, order]
    decisions = chosen.astype(int) if output is Output.MULTI_LABEL else chosen.argmax(1)[:, None]
    answers = Answers(old.rows.probabilities[:, order], decisions)
    before, changed = dataclasses.replace(new.rows, answers=answers), (chosen != new.chosen).any(1)
    was, still = before.wrong, new.rows.wrong
    fixed, broken, known = was & ~still, still & ~was, new.rows.labelled
    first = sorted(np.flatnonzero(changed).tolist(), key=lambda row: (~broken[row], ~fixed[row]))
    # Both ends, so that many broken rows don't hide the fixed ones.
    shown = [*np.flatnonzero(broken)[: _QUOTED_ROWS // 2], *first[int(broken.sum()) :]]
    moves = (new.rows.probabilities - before.probabilities)[:, 1:2].ravel()
    outcomes = list(zip(old_tests, new_tests, strict=True))
    return Diff(
        changed=source[changed].tolist(),
        fixed=source[fixed].tolist() if known.any() else None,
        broken=source[broken].tolist() if known.any() else None,
        value_change=(float(moves.mean()), float(max(moves, key=abs)))
        if output is Output.REGRESSION
        else None,
        accuracy=_change("all", was[known], still[known]) if known.any() else None,
        classes=_by_class(new, was, still) if known.any() else [],
        old_tests=list(old_tests),
        newly_passing=[b.name for a, b in outcomes if b.passed and not a.passed],
        newly_failing=[b.name for a, b in outcomes if a.passed and not b.passed],
        words=_moved_words(old, new),
        examples=[
            dataclasses.replace(
                before.example(new.classifier, row),
                predicted_edited=new.classifier.name(new.rows.answers.decisions[row]),
            )
            for row in shown[:_QUOTED_ROWS]
        ],
    )


def _change(
    label: str, was: Bool[np.ndarray, " n"], still: Bool[np.ndarray, " n"]
) -> AccuracyChange:
    """`was` and `still` mark the errors of the old and the new model."""
    from scipy.stats import binomtest

    counts = int((was & ~still).sum()), int((still & ~was).sum())
    p_value = float(binomtest(counts[0], sum(counts)).pvalue) if sum(counts) else 1.0
    return AccuracyChange(
        label, len(was), float(1 - was.mean()), float(1 - still.mean()), *counts, p_value
    )


def _by_class(
    sample: Sample, was: Bool[np.ndarray, " N"], still: Bool[np.ndarray, " N"]
) -> list[AccuracyChange]:
    from scipy.stats import false_discovery_control

    members = (sample.gold & sample.rows.labelled[:, None]).T
    found = [
        _change(name, was[rows], still[rows])
        for name, rows in zip(sample.classifier.class_names, members, strict=True)
        if (was != still)[rows].any()
    ]
    corrected = false_discovery_control([one.p_value for one in found]) if found else ()
    found = [
        dataclasses.replace(c, p_value=float(p)) for c, p in zip(found, corrected, strict=True)
    ]
    return sorted(found, key=lambda one: one.fixed - one.broken)


def _moved_words(old: Sample, new: Sample) -> list[MovedWord]:
    """Returns the words whose share moved most, if a paired test over their texts bears it out."""
    from scipy.stats import false_discovery_control, t

    # On a server, each deleted word would be a request that no test asked for.
    models = old.classifier, new.classifier
    if any(isinstance(own, ServedClassifier) or not own.can(Ability.WORDS) for own in models):
        return []
    rows = new.rng("relevance").permutation(len(new.rows.texts))[:_RELEVANCE_TEXTS]
    texts = list(dict.fromkeys(map(new.cut, rows)))
    costs = np.maximum(*(relevance_costs(sample.classifier, texts) for sample in (old, new)))
    texts = texts[: np.searchsorted(costs.cumsum(), _RELEVANCE_TOKENS) + 1]
    seen = collections.defaultdict(list)
    for before, after in zip(_shares(old, texts), _shares(new, texts), strict=True):
        for key in before:
            seen[key].append((before[key], after[key]))
    shares = {key: np.array(own) for key, own in seen.items() if len(own) >= _FEWEST_TEXTS}

    def p_value(both: Float[np.ndarray, "n 2"]) -> float:
        moves = both[:, 1] - both[:, 0]
        score = abs(moves.mean()) * np.sqrt(len(moves)) / (moves.std(ddof=1) + 1e-9)
        return float(2 * t.sf(score, len(moves) - 1))

    corrected = false_discovery_control(list(map(p_value, shares.values()))) if shares else ()
    moved = [
        MovedWord(
            new.lexicon.written(word), new.field_name(field), len(both), *both.mean(0).tolist()
        )
        for (key, both), p in zip(shares.items(), corrected, strict=True)
        for word, field in [unkeyed(key)]
        if p <= STANDARDS.level and abs(np.diff(both.mean(axis=0))[0]) >= _LEAST_MOVE
    ]
    return sorted(moved, key=lambda word: -abs(word.new - word.old))[:_WORDS]


def _shares(sample: Sample, texts: Sequence[str]) -> Iterator[dict[str, float]]:
    """Yields each key's part of a text's absolute relevance, which no model's scale changes."""
    for one in word_relevance(sample.classifier, texts):
        shares: dict[str, float] = collections.defaultdict(float)
        for (_, key), size in zip(keyed_words(one.text), np.abs(one.scores), strict=True):
            shares[key] += size / (np.abs(one.scores).sum() or 1)
        yield shares
