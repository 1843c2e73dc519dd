"""Tests concepts, and users' word lists, by editing held-out texts."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.evidence.lexicon import Lexicon
from hiconcept_jax.evidence.pair_changes import PairChanges
from hiconcept_jax.evidence.predictor import Predictor
from hiconcept_jax.evidence.sample import Rows, Sample
from hiconcept_jax.evidence.settings import VerifySettings
from hiconcept_jax.evidence.statistics import Effect, correlation, verdicts
from hiconcept_jax.evidence.strong_words import Shortcut, strong_words
from hiconcept_jax.evidence.word_tests import Removal, WordSet, WordTester
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.reading import Reading
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import split_words, term, word_scores

_INSERTED_KEYWORDS = 5
_LEADING = 5

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class WordTest:
    verdict: str
    removal: Effect
    insertion: Effect
    effect_per_word: float | None
    control_per_word: float | None


@dataclasses.dataclass(frozen=True)
class ConceptTest(WordTest):
    id: int
    agreement: float | None
    recurs: float | None = None  # The share of fits with other seeds that find it again.


@dataclasses.dataclass(frozen=True)
class WordListTest(WordTest):
    words: list[str]


@dataclasses.dataclass(frozen=True)
class ConceptTests:
    agreement: float | None  # Of predicted and real effects, in log-odds.
    agreement_in_probability: float | None
    agreement_cases: int
    texts: int
    effect_per_word: float | None
    times_control: float | None
    concepts: list[ConceptTest]


@dataclasses.dataclass(frozen=True)
class Verification(ConceptTests):
    """What `verify.json` holds."""

    pairs: PairChanges | None
    word_lists: list[WordListTest]
    shortcuts: list[Shortcut]
    settings: VerifySettings


class TextTests:
    """Edits the first test texts. Control words come from `known`, the training texts as read."""

    def __init__(
        self,
        test: Reading,
        known: Sequence[str],
        settings: VerifySettings,
        seed: int,
        progress: Callable[[Sequence[WordSet]], Iterable[WordSet]] = iter,
    ) -> None:
        classifier = test.classifier
        classifier.require(Ability.WORDS, "Editing texts")
        self._test, self._settings, self._seed = test.first(settings.texts), settings, seed
        self._texts = self._test.texts_as_read()
        self._lexicon = Lexicon(known, classifier.count_tokens)
        self._progress = progress
        self.predictor = Predictor(test.predict, classifier.output, len(classifier.class_names))
        self.predictor.remember(self._texts, self._test.probabilities)

    def concepts(
        self,
        concepts: ConceptModel,
        keywords: Mapping[int, Sequence[str]],
        intact: Float[np.ndarray, "N C"],
        removed: Float[np.ndarray, "N K C"],
        recurs: Float[np.ndarray, " K"] | None = None,
    ) -> ConceptTests:
        """Tests the concepts in `keywords`, by falling impact. The arrays cover the test rows."""
        tests, removals = self._run(self._word_sets(concepts, keywords))
        real_before, records = self.predictor(self._texts), []
        predicted, real = [np.empty((0, 2))], [np.empty((0, 2))]
        for i, test, removal in zip(keywords, tests, removals, strict=True):
            rows, before = removal.rows, real_before[removal.rows]
            support = functools.partial(self.predictor.support, before)
            predicted.append(support(intact[rows]) - support(removed[rows, i]))
            real.append(support(before) - support(removal.edited))
            agreement = correlation(predicted[-1][:, 0], real[-1][:, 0])
            again = None if recurs is None else float(recurs[i])
            records.append(ConceptTest(**vars(test), id=i, agreement=agreement, recurs=again))
        leading = [removal for removal in removals[:_LEADING] if removal.per_word is not None]
        own = sum(removal.per_word or 0 for removal in leading)
        control = sum(removal.control_per_word or 0 for removal in leading)
        # A confident model's probability hides all but the few edits that flip it. Log-odds don't.
        agreements = list(map(correlation, np.concatenate(predicted).T, np.concatenate(real).T))
        return ConceptTests(
            agreement=agreements[0],
            agreement_in_probability=agreements[1],
            agreement_cases=sum(map(len, real)),
            texts=len(self._texts),
            effect_per_word=own / len(leading) if leading else None,
            times_control=own / control if control else None,
            concepts=records,
        )

    def word_lists(self, lists: Sequence[Sequence[str]]) -> list[WordListTest]:
        tests, _ = self._run([WordSet.of_phrases(phrases, self._texts) for phrases in lists])
        return [WordListTest(**vars(t), words=list(w)) for w, t in zip(lists, tests, strict=True)]

    def shortcuts(self, train: Reading) -> list[Shortcut]:
        """Screens words in training texts, and measures the best in the test texts."""
        if not self._settings.candidates:
            return []
        texts = [*train.texts_as_read(), *self._texts]
        probabilities = np.concatenate([train.probabilities, self._test.probabilities])
        places = np.arange(len(texts))
        sample = Sample(
            train.classifier,
            self.predictor,
            Rows(texts, probabilities, places),
            ("first", "second")[: 1 + (PAIR_SEPARATOR in texts[0])],
            seed=self._seed,
            held_out=places >= len(train.texts),
        )
        logger.info("Screening up to %d words and phrases for shortcuts", self._settings.candidates)
        return strong_words(sample, self._settings.candidates, self._settings.carriers)

    def _run(self, sets: Sequence[WordSet]) -> tuple[list[WordTest], list[Removal]]:
        replaces, rng = self._settings.edit == "replace", np.random.default_rng(self._seed)
        tester = WordTester(
            self.predictor, self._texts, self._lexicon, replaces, self._settings.carriers, rng
        )
        results = [(tester.removal(own), tester.insertion(own)) for own in self._progress(sets)]
        found = verdicts([(removal.effect, insertion) for removal, insertion in results])
        tests = [
            WordTest(verdict, removal.effect, insertion, removal.per_word, removal.control_per_word)
            for (removal, insertion), verdict in zip(results, found, strict=True)
        ]
        return tests, [removal for removal, _ in results]

    def _word_sets(
        self, concepts: ConceptModel, keywords: Mapping[int, Sequence[str]]
    ) -> list[WordSet]:
        """Gives a concept the words where it is strongest or, if it is pooled, its keywords."""
        if not self._test.token_level:
            return [WordSet.of_phrases(words, self._texts) for words in keywords.values()]
        codes = scoring.token_codes(concepts, self._test.activations)
        owners = []
        for (text, offsets), code in zip(self._test.tokens_as_read(), codes, strict=True):
            words = [word for word in split_words(text) if term(word)]
            scores = word_scores(words, offsets, np.abs(code))
            owners.append([(w, s.argmax()) for w, s in zip(words, scores, strict=True) if s.any()])
        return [
            WordSet(
                [[w for w, owner in text if owner == i] for text in owners],
                words[:_INSERTED_KEYWORDS],
            )
            for i, words in keywords.items()
        ]
