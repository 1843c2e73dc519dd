"""The words of a data set, and control words that are like a given one."""

import collections
import copy
import functools
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.text.edits import join_words
from hiconcept_jax.text.spellings import Spellings
from hiconcept_jax.text.words import Word, count_words, fold_word, terms

CountTokens = Callable[[Sequence[str]], Int[np.ndarray, " N"]]

_MATCHES = 20  # A control word is drawn from this many of the nearest.
_HEAP = 3  # Tokens.
_FILLER = "the"  # Where the texts have no other word.
_TOKEN_GAP = 10.0  # One token more or less outweighs any usual gap in log-frequency.


class Lexicon:
    """How often words occur in some texts, how they are written, and how many tokens they are.

    A word of many tokens disturbs a model more than a word of one, whatever it means. So a
    control matches the token count first, and then the frequency.
    """

    def __init__(self, texts: Iterable[str], count_tokens: CountTokens = count_words) -> None:
        spellings = Spellings(texts)
        self.counts: collections.Counter[str] = spellings.counts
        self._spellings, self._count_tokens = spellings.usual, count_tokens
        self._terms, self._tokens = sorted(self.counts), dict[str, int]()
        self._places = {key: place for place, key in enumerate(self._terms)}
        self._weights = 1.0, _TOKEN_GAP  # Of a gap in log-frequency, and in tokens.

    def written(self, phrase: str) -> str:
        """To a cased model, "spielberg" is not "Spielberg". Capitals that are given stay."""
        return join_words(
            [
                self._spellings.get(fold_word(word), word) if word == word.lower() else word
                for word in phrase.split()
            ]
        )

    def among(self, keys: Collection[str]) -> "Lexicon":
        """Returns a lexicon whose controls are those terms alone, if any of them is known.

        They match in tokens alone, so that many words share their controls.
        """
        narrow = copy.copy(self)
        narrow._weights = 0.0, _TOKEN_GAP
        narrow._terms = [key for key in self._terms if key in keys] or self._terms
        narrow._places = {key: place for place, key in enumerate(narrow._terms)}
        vars(narrow).pop("_all_traits", None)
        return narrow

    def tokens(self, words: Sequence[str]) -> Int[np.ndarray, " N"]:
        """Returns how many tokens the model makes of each word, as it is given."""
        if new := [word for word in dict.fromkeys(words) if word not in self._tokens]:
            self._tokens.update(zip(new, self._count_tokens(new).tolist(), strict=True))
        return np.array([self._tokens[word] for word in words], int)

    def any_word(self, avoid: Collection[str], rng: np.random.Generator) -> str:
        order = (self._terms[place] for place in rng.permutation(len(self._terms)))
        banned = set(map(fold_word, avoid))
        return next((self._spellings[key] for key in order if key not in banned), _FILLER)

    def matched_word(self, word: str, avoid: Collection[str], rng: np.random.Generator) -> str:
        """Returns one of the words that are most like this one, and none of `avoid`.

        What the texts lack, and the model reads as a heap of pieces, is like its shuffled letters.
        """
        [own] = self._traits([self.written(word)])
        if not own[0] and own[1] >= _HEAP:
            return "".join(rng.permutation(list(word)))
        if not self._terms:
            return _FILLER
        gaps = self._gaps(own, self._all_traits)
        gaps[[self._places[k] for k in map(fold_word, (word, *avoid)) if k in self._places]] += 1e6
        count = min(_MATCHES, int((gaps < gaps.min() + _TOKEN_GAP / 2).sum()))
        nearest = np.argpartition(gaps + 1e-6 * rng.random(len(gaps)), count - 1)[:count]
        return self._spellings[self._terms[rng.choice(np.sort(nearest))]]

    def matched_phrase(self, phrase: str, avoid: Collection[str], rng: np.random.Generator) -> str:
        # Alone, a word of an unspaced script may split otherwise than in its sentences.
        words = [phrase] if fold_word(phrase) in self.counts else terms(phrase) or [phrase]
        return join_words([self.matched_word(word, avoid, rng) for word in words])

    def matched_places(
        self, targets: Sequence[Word], others: Sequence[Word], rng: np.random.Generator
    ) -> list[Word]:
        """Returns, for each target, the unused word of `others` that is most like it."""
        free, chosen = [others[i] for i in rng.permutation(len(others))], list[int]()
        traits = self._traits([word.text for word in free])
        for own in self._traits([word.text for word in targets[: len(free)]]):
            gaps = self._gaps(own, traits)
            gaps[chosen] = np.inf
            chosen.append(int(gaps.argmin()))
        return [free[place] for place in chosen]

    @functools.cached_property
    def _all_traits(self) -> Float[np.ndarray, "V 2"]:
        return self._traits([self._spellings[key] for key in self._terms])

    def _traits(self, words: Sequence[str]) -> Float[np.ndarray, "N 2"]:
        counts = [self.counts[fold_word(word)] for word in words]
        return np.stack([np.log1p(counts), self.tokens(words)], axis=1)

    def _gaps(self, own: Float[np.ndarray, " 2"], others: Float[np.ndarray, "N 2"]) -> np.ndarray:
        return np.abs(others - own) @ self._weights
