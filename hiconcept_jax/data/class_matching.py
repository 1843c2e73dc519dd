"""Decides which class each label or given name stands for, or asks."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from hiconcept_jax.base.errors import UserError, require, unknown_choice
from hiconcept_jax.data.examples import UNLABELLED, Examples
from hiconcept_jax.data.table import fold, is_blank, is_number

logger = logging.getLogger(__name__)

MISSING = {"", "na", "n a", "#n a", "nan", "<na>", "null", "none", "\\n", "?"}  # As keys.
TRUTH = {"false": 0, "no": 0, "true": 1, "yes": 1}
_SIDES = TRUTH | {"negative": 0, "neg": 0, "bad": 0, "positive": 1, "pos": 1, "good": 1}
MAX_CLASSES = 1000
_SIGNIFICANCE = 0.001


def label_key(cell: Any) -> str:
    """One spelling for each label: 1, 1.0 and ' 1' agree, and so do 'Sci/Tech' and 'sci_tech'."""
    if is_blank(cell):
        return ""
    text = unicodedata.normalize("NFC", str(cell)).strip()
    if is_number(text):
        return f"{float(text.replace(',', '.')):.15g}"
    # The grade "A-" is not "A".
    return fold(text) + text[len(text.rstrip("-")) :] if fold(text) else text


def parse_label_map(label_map: str) -> dict[str, str]:
    entries = [entry.rpartition("=") for entry in label_map.split(",") if entry.strip()]
    require(
        all(equals for _, equals, _ in entries),
        f"data.label_map must look like neg=NEGATIVE,pos=POSITIVE, not {label_map!r}.",
    )
    return {label_key(label): name.strip() for label, _, name in entries}


def classes_in(labels: Sequence[Any], declared: Sequence[str], label_map: str) -> list[str]:
    """The classes for a new classifier: as mapped, then as declared, then sorted."""
    mapped = parse_label_map(label_map)
    spelled = {label_key(label): str(label).strip() for label in reversed([*declared, *labels])}
    found = spelled.keys() - MISSING
    numeric = all(map(is_number, found))
    if "none" in spelled and not numeric:
        found.add("none")  # Among names, it is a class like the others.
    keys = [*map(label_key, declared), *sorted(found, key=float if numeric else str)]
    names = [key if is_number(key) else spelled[key] for key in keys if key not in mapped]
    classes = list(dict.fromkeys(filter(None, [*mapped.values(), *names])))
    require(
        len(classes) <= min(MAX_CLASSES, max(len(declared), len(labels) / 2)),
        f"{len(labels):,} labels in {len(classes):,} classes are too few to learn from. "
        "Check data.label_column.",
    )
    return classes


def match_classes(
    keys: set[str], classes: Sequence[str], declared: Sequence[str], label_map: str
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the class index of each label key, and those that rest on nothing but their order.

    `declared` is the source's own list of its classes.
    """
    by_name = {label_key(name): index for index, name in enumerate(classes)}
    matched = {key: UNLABELLED for key in MISSING} | by_name
    mapped = parse_label_map(label_map)
    for key, name in mapped.items():
        if name and label_key(name) not in by_name:
            raise unknown_choice("class in data.label_map", name, classes)
        matched[key] = by_name[label_key(name)] if name else UNLABELLED
    if keys <= matched.keys():
        return matched, {}

    # A guess must account for all the labels at once; half a match is no evidence.
    present = {key for key in keys if matched.get(key) != UNLABELLED}
    by_words = _by_abbreviation(present, by_name) or _by_meaning(present, by_name)
    guessed = by_words or _by_position(present, classes, declared)
    if not guessed or any(matched.get(key, index) != index for key, index in guessed.items()):
        raise _ask_for_map(sorted(keys - matched.keys()), classes)
    logger.info("Reading the labels as %s (see data.label_map).", _as_map(guessed, classes))
    return matched | guessed, {} if by_words or mapped else guessed


def renamed(own: Sequence[str], given: Iterable[object] | None) -> tuple[str, ...]:
    """Returns the given names in the model's order. New names are taken to be in that order."""
    if given is None:
        return tuple(own)
    names = () if isinstance(given, str) else tuple(map(str, given))
    require(
        len(set(names)) == len(names) == len(own),
        f"class_names must be a list of {len(own)} different names.",
    )
    places = [_place_of(name, own) for name in names]
    if set(places) == set(range(len(own))):
        return tuple(names[places.index(place)] for place in range(len(own)))
    require(
        all(found in (place, None) for place, found in enumerate(places)),
        f"class_names are {', '.join(names)}, but the model's classes are {', '.join(own)}, in "
        "that order. Give its own names in any order, or new names in its order.",
    )
    return names


def _place_of(name: str, own: Sequence[str]) -> int | None:
    """Returns the one class that the name spells or abbreviates, or that abbreviates it."""
    key, keys = label_key(name), list(map(label_key, own))
    found = (
        [place for place, other in enumerate(own) if other == name]
        or [place for place, other in enumerate(keys) if other == key]
        or [place for place, other in enumerate(keys) if _abbreviates(key, other)]
    )
    return found[0] if len(found) == 1 else None


def require_fitting_labels(examples: Examples, decisions: Int[np.ndarray, "N G"]) -> None:
    """Stops if labels were matched by their order, and another matching fits the model far better.

    `decisions` are the model's, for all of `examples.texts`.
    """
    labels, classes = examples.labels, examples.class_names
    if labels is None or not examples.guessed_classes:
        return
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse.csgraph import connected_components

    if labels.shape[1] > 1:  # Multi-label.
        counts = (labels == 1).T.astype(int) @ decisions
    else:
        counts, known = np.zeros((len(classes),) * 2, int), labels != UNLABELLED
        np.add.at(counts, (labels[known], decisions[known]), 1)
    stays = np.eye(len(classes))
    best = linear_sum_assignment(counts + stays / len(classes) / 2, maximize=True)[1]
    # Each cycle of classes that exchange their labels must prove itself.
    cycles = connected_components(stays[best])[1]
    fitting = np.arange(len(classes))
    for cycle in np.unique(cycles[best != fitting]):
        members = np.flatnonzero(cycles == cycle)
        if _fits_far_better(counts, members, best[members]):
            fitting[members] = best[members]
    proposed = {key: int(fitting[index]) for key, index in examples.guessed_classes.items()}
    if moved := [key for key in proposed if proposed[key] != examples.guessed_classes[key]]:
        as_read = _as_map({moved[0]: examples.guessed_classes[moved[0]]}, classes)
        raise UserError(
            f"The labels {', '.join(sorted(moved))} of {examples.origin} seem to stand for other "
            f"classes. In the model's order, it agrees with {counts.trace():,} labels, and with "
            f"{counts[:, fitting].trace():,} under data.label_map='{_as_map(proposed, classes)}'. "
            f"Set that, or data.label_map='{as_read}' if the model's order is right."
        )


def _fits_far_better(
    counts: Int[np.ndarray, "C C"], labels: Int[np.ndarray, " M"], targets: Int[np.ndarray, " M"]
) -> bool:
    """Whether the model gives those labels' rows the classes `targets`, and not their own.

    `counts` holds the rows by label and decision. A model that favours one class would make an
    exchange fit uneven labels too, so most labels must also go with their target more than the
    other labels do, by Fisher's exact test.
    """
    from scipy.stats import hypergeom

    rows, hits = counts[labels], counts[labels, targets]
    p_values = hypergeom.sf(hits - 1, rows.sum(), rows[:, targets].sum(axis=0), rows.sum(axis=1))
    fits = hits.sum() >= max(2 * counts[labels, labels].sum(), rows.sum() / 2)
    return bool(fits and (p_values < _SIGNIFICANCE).mean() > 0.5)


def _as_map(matched: dict[str, int], classes: Sequence[str]) -> str:
    keys = sorted(matched, key=lambda key: (len(key), key))
    return ",".join(f"{key}={classes[matched[key]]}" for key in keys)


def _abbreviates(first: str, second: str) -> bool:
    """Says whether one of two label keys starts the other, with three letters or more."""
    short, long = sorted((first, second), key=len)
    return len(short) >= 3 and long.isalpha() and long.startswith(short)


def _by_abbreviation(keys: set[str], by_name: dict[str, int]) -> dict[str, int]:
    guessed = {}
    for key in keys:
        close = [name for name in by_name if _abbreviates(key, name)]
        close = [key] if key in by_name else close
        if len(close) != 1:
            return {}
        guessed[key] = by_name[close[0]]
    return guessed if len(set(guessed.values())) == len(guessed) else {}


def _by_meaning(keys: set[str], by_name: dict[str, int]) -> dict[str, int]:
    """Matches two opposite classes, such as bad and good, to labels such as false and true."""
    class_of = {_SIDES.get(name): index for name, index in by_name.items()}
    if len(by_name) != 2 or class_of.keys() != {0, 1} or not keys <= _SIDES.keys():
        return {}
    return {key: class_of[_SIDES[key]] for key in keys}


def _by_position(keys: set[str], classes: Sequence[str], declared: Sequence[str]) -> dict[str, int]:
    count = len(classes)
    nameless = all(re.fullmatch(rf"(label )?{i}", fold(name)) for i, name in enumerate(classes))
    if nameless and len(declared) == count:
        order = {label_key(name): index for index, name in enumerate(declared)}
        return order if keys <= order.keys() else {}
    if count == 2 and keys <= TRUTH.keys():
        return {key: TRUTH[key] for key in keys}
    if not all(map(str.isdecimal, keys)):
        return {}
    low, high = min(map(int, keys)), max(map(int, keys))
    # Both ends must fit: 0/1 against negative, neutral and positive is no match.
    if (low in (0, 1) and high - low + 1 == count) or (nameless and low == 0 and high < count):
        return {key: int(key) - low for key in keys}
    if low == high:  # A lone label counts from 0, unless it can only count from 1.
        if low == 0 or (low < count and (nameless or count == 2)):
            return dict.fromkeys(keys, low)
        return dict.fromkeys(keys, low - 1) if low == count else {}
    return {}


def _ask_for_map(unmatched: list[str], classes: Sequence[str]) -> UserError:
    shown = [key[:30] for key in unmatched[:8]]
    more = f" and {len(unmatched) - len(shown):,} more" if len(unmatched) > len(shown) else ""
    return UserError(
        f"Can't match the labels {', '.join(map(repr, shown))}{more} to the model's classes "
        f"({', '.join(classes)}). Set data.label_map, as in '{shown[0]}={classes[0]},...' "
        f"('{shown[0]}=' leaves those rows unlabelled), or data.label_column=none to ignore labels."
    )
