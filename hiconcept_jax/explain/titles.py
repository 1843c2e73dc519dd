"""Says what a concept of passages is about: by one of its passages, and by its keywords."""

import collections
from collections.abc import Sequence

import numpy as np
import regex
from jaxtyping import Float, Int

from hiconcept_jax.explain.relevance import WordRelevance
from hiconcept_jax.explain.shares import densities
from hiconcept_jax.explain.units import Units
from hiconcept_jax.text.edits import links
from hiconcept_jax.text.keywords import WordTable, words_of
from hiconcept_jax.text.words import split_words, term, terms

_WORDS, _COST_OF_A_WORD = (4, 11), 0.02  # The length of a good title, and the loss beyond it.
_COST_OF_A_NAME = 0.2  # More would let an odd passage name a concept that is full of names.
_CAUTION = 5.0
# What joins a passage to its neighbours or addresses it, and says nothing alone.
_JOINTS = regex.compile(
    r"""^(?:(?:and|but|or|so|yet|however|though|although|while|because)\b|@\w+|[\s,;:.\-—–])+
    |(?:[\s,;:.\-—–，。、]|\band\b)+$""",
    regex.IGNORECASE | regex.VERBOSE,
)


def titles(
    units: Units, members: Int[np.ndarray, " N"], typical: Float[np.ndarray, " N"], count: int
) -> list[str]:
    """Returns each concept's most typical short passage, without names or numbers if it can."""
    words = [[w for w in split_words(text) if w.text[0].isalnum()] for text in units.texts]
    in_lower_case = {term(word) for own in words for word in own if not word.text[0].isupper()}

    def merit(place: int) -> float:
        own, text = words[place], units.texts[place]
        is_name = (
            len(w.text) > 1 and "'" not in w.text and term(w) not in in_lower_case for w in own
        )
        particular = any(is_name) or any(map(str.isdigit, text)) or "@" in text or links(text)
        beyond = max(_WORDS[0] - len(own), len(own) - _WORDS[1], 0)
        return typical[place] - _COST_OF_A_WORD * beyond - _COST_OF_A_NAME * bool(particular)

    best = (
        max(np.flatnonzero(members == i).tolist(), key=merit, default=None) for i in range(count)
    )
    texts = ("" if place is None else " ".join(units.texts[place].split()) for place in best)
    return [_JOINTS.sub("", text) or text for text in texts]


def passage_keywords(
    found: Sequence[WordRelevance], units: Units, members: Int[np.ndarray, " N"], count: int
) -> list[list[str]]:
    """Returns the terms that set each concept's passages apart. Those without relevance sink."""
    sizes = collections.defaultdict(list)
    for one in found:
        for word, size in zip(one.words, np.abs(densities(one)), strict=True):
            sizes[term(word)].append(size)
    boost = {key: min((sum(own) + 1) / (len(own) + 1), 2) ** 0.5 for key, own in sizes.items()}
    table = WordTable(map(terms, units.texts))
    scores = table.excess((members[:, None] == np.arange(count)).astype(np.float32), _CAUTION)
    return [words_of(table.keywords(own, boost)) for own in scores]
