"""Gives a model's classes the names that a caller asks for, each to the class that it means."""

from collections.abc import Iterable, Sequence

from hiconcept_jax.base.errors import require
from hiconcept_jax.data.class_matching import label_key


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

    def starts(short: str, long: str) -> bool:
        return len(short) >= 3 and long.isalpha() and long.startswith(short)

    key, keys = label_key(name), list(map(label_key, own))
    found = (
        [place for place, other in enumerate(own) if other == name]
        or [place for place, other in enumerate(keys) if other == key]
        or [place for place, other in enumerate(keys) if starts(key, other) or starts(other, key)]
    )
    return found[0] if len(found) == 1 else None
