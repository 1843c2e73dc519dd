"""Edits as data, so that a test can be saved, read by a person, and run again on another model."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import regex

from hiconcept_jax.text import english
from hiconcept_jax.text.edits import (
    find_phrases,
    insert_phrase,
    join_words,
    links,
    outside,
    replace_words,
)
from hiconcept_jax.text.frames import HARMLESS
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, fold_word, split_words, term

_SHORTEST_MISTYPED = 4
_CONTRACTION = regex.compile(r"(?<=\w)['’](?i:s|d|m|ll|re|ve)\b")

EditKind = Literal[
    "insert",
    "append",
    "prepend",
    "swap",
    "delete",
    "female",
    "male",
    "typo",
    "upper",
    "lower",
    "no_punctuation",
]


@dataclasses.dataclass(frozen=True)
class Edit:
    """One way to change a text."""

    kind: EditKind
    # What is inserted, each at a place of its own; what is added at an end; or what is taken out.
    words: tuple[str, ...] = ()
    into: str = ""  # What a swap puts in.
    after: tuple[str, ...] = ()  # An insertion follows the first of these words, if any are given.
    field: int | None = None  # 0 or 1 limits the edit to one sentence of a pair.
    once: bool = False  # Whether a swap keeps to the first of its words.

    def apply(self, text: str, rng: np.random.Generator) -> str:
        """Returns the edited text, which is the same text where the edit finds nothing to do."""
        if self.field is None:
            return _EDITS[self.kind](self, text, rng)
        sentences = text.split(PAIR_SEPARATOR)
        sentences[self.field] = _EDITS[self.kind](self, sentences[self.field], rng)
        return PAIR_SEPARATOR.join(sentences)


def _free_words(text: str) -> list[Word]:
    """Returns the words that an edit may change: those outside links, addresses and handles."""
    return outside(split_words(text), links(text))


def _insert(edit: Edit, text: str, rng: np.random.Generator) -> str:
    if edit.after:
        keys = set(map(fold_word, edit.after)) - {""}
        anchors = [word for word in _free_words(text) if term(word) in keys][:1]
        return replace_words(text, anchors, [" ".join((a.text, *edit.words)) for a in anchors])
    for phrase, place in zip(edit.words, np.sort(rng.random(len(edit.words))), strict=True):
        text = insert_phrase(text, phrase, place)
    return text


def _cased(word: str, substitute: str) -> str:
    """Gives the substitute the capitals of the word that it replaces."""
    if word.isupper() and len(word) > 1:
        return substitute.upper()
    return substitute[0].upper() + substitute[1:] if word[0].isupper() else substitute


def matches(text: str, phrases: Sequence[str]) -> list[Word]:
    """Returns each occurrence as one stretch. Of two that overlap, the earlier stays."""
    found: list[Word] = []
    for words in find_phrases(text, phrases):
        start, end = words[0].start, words[-1].end
        if not found or found[-1].end <= start:
            found.append(Word(text[start:end], start, end))
    return found


def _free_matches(text: str, phrases: Sequence[str]) -> list[Word]:
    """Returns the occurrences outside links, and those that name a link themselves."""
    spans = links(text)
    return [word for word in matches(text, phrases) if outside([word], spans) or links(word.text)]


def _swap(edit: Edit, text: str, rng: np.random.Generator) -> str:
    found = _free_matches(text, edit.words)
    # The "he" of "he's", and the "John" of "John's". No phrase matches across the separator.
    stems = _CONTRACTION.sub(lambda ending: PAIR_SEPARATOR * len(ending[0]), text)
    if stems != text:
        found += outside(_free_matches(stems, edit.words), [word[1:] for word in found])
    names = {word.lower() for word in edit.words if not word.islower()}
    if names and found:  # "Mexico" is no country in "New Mexico". A plain word goes anywhere.
        longer = english.long_names(text)
        found = [
            word
            for word in found
            if word.text.lower() not in names
            or outside([word], [(a, b) for a, b in longer if a < word.start or word.end < b])
        ]
    found = sorted(found, key=lambda word: word.start)[:1] if edit.once else found

    def substitute(word: Word) -> str:
        if word.text.islower() and word.text in names:  # A name that the text writes in lower case.
            return edit.into.lower()
        if word.text.isupper() and word.text in edit.words:  # "US" and "I" are not shouted.
            return edit.into if word.start else _cased("A", edit.into)
        return _cased(word.text, edit.into)

    changes = {word: substitute(word) for word in found}
    for word in found:
        changes = english.fitted_article(text, word, changes[word]) | changes
    return replace_words(text, list(changes), list(changes.values()))


def filled(frame: str, word: str) -> str:
    """Puts the word into the frame's gap, "{}", with the "a" or "an" that it needs."""
    before, gap, after = frame.partition("{}")
    if frame in HARMLESS and english.takes_an(word):  # A user's frame may be in another language.
        before = regex.sub(r"\b([Aa]) $", r"\1n ", before)
    return before + word * bool(gap) + after


def _gender(edit: Edit, text: str, rng: np.random.Generator) -> str:
    changes = {
        word: _cased(word.text, other)
        for word in split_words(text)
        if (other := english.other_gender(text, word, edit.kind == "female"))
    }
    names = english.long_names(text)
    found = [
        word
        for word in outside(changes, [*links(text), *english.both_genders(text)])
        if outside([word], names) or english.is_title(text, word)
    ]
    return replace_words(text, found, [changes[word] for word in found])


def _typo(edit: Edit, text: str, rng: np.random.Generator) -> str:
    """Lets two neighbouring letters of one word change places. The first letter stays."""
    places = [
        word.start + i
        for word in _free_words(text)
        if len(word.text) >= _SHORTEST_MISTYPED and word.text.isalpha()
        for i in range(1, len(word.text) - 1)
        if word.text[i] != word.text[i + 1]
    ]
    if not places:
        return text
    at = places[rng.integers(len(places))]
    return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def _no_punctuation(edit: Edit, text: str, rng: np.random.Generator) -> str:
    marks = [word for word in _free_words(text) if not word.text.strip(".,;:!?。、，！？")]
    return replace_words(text, marks)


def _recase(edit: Edit, text: str, rng: np.random.Generator) -> str:
    recase = str.upper if edit.kind == "upper" else str.lower
    cuts = [0, *itertools.chain(*links(text)), len(text)]
    parts = (text[start:end] for start, end in itertools.pairwise(cuts))
    return "".join(part if i % 2 else recase(part) for i, part in enumerate(parts))


_EDITS: dict[EditKind, Callable[[Edit, str, np.random.Generator], str]] = {
    "insert": _insert,
    "append": lambda edit, text, rng: join_words([text.rstrip(), *edit.words]).lstrip(),
    "prepend": lambda edit, text, rng: join_words([*edit.words, text.lstrip()]).rstrip(),
    "swap": _swap,
    "delete": lambda edit, text, rng: replace_words(text, _free_matches(text, edit.words)),
    "female": _gender,
    "male": _gender,
    "typo": _typo,
    "upper": _recase,
    "lower": _recase,
    "no_punctuation": _no_punctuation,
}
