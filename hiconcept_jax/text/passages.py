"""Cuts a text into passages: sentences, and within them the clauses that make a claim each."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import regex
from jaxtyping import Int

from hiconcept_jax.text.edits import links
from hiconcept_jax.text.english import AUXILIARIES
from hiconcept_jax.text.excerpts import readable
from hiconcept_jax.text.words import Word, split_words, term

_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]+")
_CLOSING = regex.compile(r"[\p{Sentence_Terminal}…\p{Pe}\p{Pf}\"']+")
_LINE_END = regex.compile(r"[\n\x1f]|<(?i:br|/?p|li)\b")
_THAI_OR_LAO = regex.compile(r"[\p{Thai}\p{Lao}]")  # There a space ends a clause.
_COMMAS, _PAUSES = frozenset(",،，、"), frozenset(";؛；:：—–-，|")
_ABBREVIATIONS = regex.compile(
    r"(?i:mrs?|ms|dr|prof|st|vs|inc|corp|co|ltd|[js]r|[gs]en|gov)|[^\P{Lu}I]"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|Lt|Col|Sgt|Rep|Calif"
)
# Other languages are cut at their punctuation alone.
_CONTRASTS = ("but", "however", "although", "though", "whereas", "except")
_CONJUNCTIONS = ("and", "or", "so", "yet", "while", "which", "because")
_VERBS = {verb + ending for verb in AUXILIARIES for ending in ("", "n't")}
_LONGEST_SUBJECT = 3
_FEWEST_WORDS, _MOST_WORDS = 2, 32  # Of a clause, and of a passage.


def split_passages(text: str) -> list[str]:
    words = split_words(text)
    places = np.split(
        np.arange(len(words)), np.flatnonzero(np.diff(passage_numbers(text, words))) + 1
    )
    return [readable(text[words[own[0]].start : words[own[-1]].end]) for own in places if len(own)]


def passage_numbers(text: str, words: Sequence[Word]) -> Int[np.ndarray, " W"]:
    """Numbers each word and mark of the text by its passage."""
    counted = np.cumsum([0, *(word.text[0].isalnum() for word in words)]).tolist()
    inner = links(text)
    free = [
        place
        for place in range(1, len(words))
        if not any(start < words[place].start < end for start, end in inner)
    ]
    ends = [place for place in free if _starts_sentence(text, words, place)]
    clauses = [place for place in free if _starts_clause(text, words, place)]
    commas = [place for place in free if words[place - 1].text in _COMMAS]

    def has_room(start: int, place: int, end: int) -> bool:
        return min(counted[place] - counted[start], counted[end] - counted[place]) >= _FEWEST_WORDS

    def halved(start: int, end: int) -> Iterator[int]:
        """Yields the cuts of a long passage, at the comma nearest to its middle.

        Without a comma, only a passage of twice that length is cut, in its middle.
        """
        usable = [place for place in commas if has_room(start, place, end)]
        if counted[end] - counted[start] > _MOST_WORDS * (1 if usable else 2):
            middle = (start + end) // 2
            cut = min(usable, key=lambda place: abs(place - middle), default=middle)
            yield from (*halved(start, cut), cut, *halved(cut, end))

    starts = [0]
    for first, end in itertools.pairwise([0, *ends, len(words)]):
        starts += [first] * (first > 0)
        for place in clauses:
            starts += [place] * has_room(starts[-1], place, end)
    starts += [cut for span in itertools.pairwise([*starts, len(words)]) for cut in halved(*span)]
    return np.searchsorted(sorted(starts), np.arange(len(words)), side="right") - 1


def _starts_sentence(text: str, words: Sequence[Word], place: int) -> bool:
    before, word = words[place - 1], words[place]
    gap = text[before.end : word.start]
    if _LINE_END.search(gap):
        return True
    if _CLOSING.fullmatch(word.text) and not (gap and word.text in "\"'"):
        return False
    last = place - 1
    while (
        last and _CLOSING.fullmatch(words[last].text) and not _SENTENCE_END.match(words[last].text)
    ):
        last -= 1
    if not (last and _SENTENCE_END.fullmatch(words[last].text)):
        return False
    stem = words[last - 1].text
    is_number = stem == "No" and "".join(w.text for w in words[last + 1 : last + 2]).isdecimal()
    return words[last].text != "." or not (is_number or _ABBREVIATIONS.fullmatch(stem))


def _starts_clause(text: str, words: Sequence[Word], place: int) -> bool:
    before, word = words[place - 1], words[place]
    spaced = before.end < word.start
    if before.text in _PAUSES and word.text not in _PAUSES:
        # A hyphen joins two words, unless it is doubled or stands free.
        ahead = text[max(before.start - 1, 0)]
        return before.text != "-" or ahead == "-" or (spaced and ahead.isspace())
    if spaced and _THAI_OR_LAO.match(before.text) and _THAI_OR_LAO.match(word.text):
        return True
    key = term(word)
    if key in _CONTRASTS or (before.text in _COMMAS and key in _CONJUNCTIONS):
        return True
    # As in "the food was good and the service was slow": a new subject comes, with its own verb.
    subject = [term(one) for one in words[place + (key == "and") :][: _LONGEST_SUBJECT + 1]]
    verb = next((n for n, own in enumerate(subject) if not own or own in _VERBS), 0)
    return (key == "and" or before.text in _COMMAS) and verb > 0 and bool(subject[verb])
