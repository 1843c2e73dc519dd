"""Words that set a concept's top texts apart from the rest."""

import collections
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.attribution.words import split_words


def keywords(
    texts: Sequence[str], presence: Float[np.ndarray, "N K"], count: int = 10
) -> list[list[str]]:
    vocabularies = [
        {word.text.lower() for word in split_words(text) if word.text[0].isalpha()}
        for text in texts
    ]
    overall = collections.Counter(word for words in vocabularies for word in words)
    found = []
    for scores in presence.T:
        top = [row for row in np.argsort(-scores)[: max(5, len(texts) // 8)] if scores[row] > 0]
        inside = collections.Counter(word for row in top for word in vocabularies[row])
        share = len(top) / len(texts)
        # Standard deviations above the count that chance would give.
        excess = {
            word: (seen - overall[word] * share) / math.sqrt(overall[word] * share + 1)
            for word, seen in inside.items()
        }
        found.append(sorted(excess, key=lambda word: (-excess[word], word))[:count])
    return found
