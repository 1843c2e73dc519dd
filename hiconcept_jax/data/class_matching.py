"""Decides which class each label stands for, or asks."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from hiconcept_jax.base.errors import UserError, require, unknown_choice
from hiconcept_jax.data.examples import UNLABELLED
from hiconcept_jax.data.table import fold, is_blank, is_number

logger = logging.getLogger(__name__)

MISSING = {"", "na", "n a", "#n a", "nan", "<na>", "null", "none", "\\n", "?"}  # As keys.
TRUTH = {"false": 0, "no": 0, "true": 1, "yes": 1}
_SIDES = TRUTH | {"negative": 0, "neg": 0, "bad": 0, "positive": 1, "pos": 1, "good": 1}
MAX_CLASSES = 1000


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
) -> dict[str, int]:
    """The class index of each label key. `declared` is the source's own list of its classes."""
    by_name = {label_key(name): index for index, name in enumerate(classes)}
    matched = {key: UNLABELLED for key in MISSING} | by_name
    mapped = parse_label_map(label_map)
    for key, name in mapped.items():
        if name and label_key(name) not in by_name:
            raise unknown_choice("class in data.label_map", name, classes)
        matched[key] = by_name[label_key(name)] if name else UNLABELLED
    if keys <= matched.keys():
        return matched

    # A guess must account for all the labels at once; half a match is no evidence.
    present = {key for key in keys if matched.get(key) != UNLABELLED}
    guessed = (
        _by_abbreviation(present, by_name)
        or _by_meaning(present, by_name)
        or _by_position(present, classes, declared)
    )
    if not guessed or any(matched.get(key, index) != index for key, index in guessed.items()):
        raise _ask_for_map(sorted(keys - matched.keys()), classes)
    pairs = ", ".join(f"{key}={classes[index]}" for key, index in sorted(guessed.items()))
    logger.info("Reading the labels as %s. To change that, set data.label_map.", pairs)
    return matched | guessed


def _by_abbreviation(keys: set[str], by_name: dict[str, int]) -> dict[str, int]:
    def abbreviates(short: str, long: str) -> bool:
        return len(short) >= 3 and long.isalpha() and long.startswith(short)

    guessed = {}
    for key in keys:
        close = [name for name in by_name if abbreviates(key, name) or abbreviates(name, key)]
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
    return {}


def _ask_for_map(unmatched: list[str], classes: Sequence[str]) -> UserError:
    shown = [key[:30] for key in unmatched[:8]]
    more = f" and {len(unmatched) - len(shown):,} more" if len(unmatched) > len(shown) else ""
    return UserError(
        f"Can't match the labels {', '.join(map(repr, shown))}{more} to the model's classes "
        f"({', '.join(classes)}). Set data.label_map, as in '{shown[0]}={classes[0]},...' "
        f"('{shown[0]}=' leaves those rows unlabelled), or data.label_column=none to ignore labels."
    )
