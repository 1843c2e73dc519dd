"""Tests concepts, and users' word lists, by editing held-out texts."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit.pair_changes import PairChanges
from hiconcept_jax.audit.settings import VerifySettings
from hiconcept_jax.audit.strong_words import Shortcut, strong_words
from hiconcept_jax.audit.word_tests import Changes, Removal, WordSet, WordTester, directions
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import split_words, term, word_scores
from hiconcept_jax.trials.lexicon import Lexicon
from hiconcept_jax.trials.sample import Rows, Sample
from hiconcept_jax.trials.statistics import (
    CONFIRMED,
    OTHER_DIRECTION,
    Effect,
    Verdict,
    concept_verdict,
    correlation,
    correlation_interval,
    directed_effect,
    verdicts,
)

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
    # Where the words were shown to push. Files from before verdicts had a sign hold none.
    toward: str | None = dataclasses.field(default=None, kw_only=True)

    def statement(self, backed: bool = True) -> str:
        """Returns the verdict with its direction. Words cannot vouch for an unbacked concept."""
        if self.verdict == OTHER_DIRECTION:
            return f"{self.verdict}: toward {self.toward}"
        if self.verdict != CONFIRMED:
            return self.verdict
        direction = f"toward {self.toward}" if self.toward else "in an untested direction"
        return f"confirmed {direction}" if backed else f"only its words push {direction}"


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
    agreement_interval: tuple[float, float] | None = dataclasses.field(default=None, kw_only=True)


@dataclasses.dataclass(frozen=True)
class Verification(ConceptTests):
    """What `verify.json` holds."""

    pairs: PairChanges | None
    word_lists: list[WordListTest]
    shortcuts: list[Shortcut]
    settings: VerifySettings
    signed: bool = False  # Whether the verdicts had to hold in one direction.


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
        self._directions = directions(classifier.output, classifier.class_names)
        self.predictor = Predictor(classifier, test.middle)
        self.predictor.remember(self._texts, self._test.answers)

    def concepts(
        self,
        concepts: ConceptModel,
        keywords: Mapping[int, Sequence[str]],
        intact: Float[np.ndarray, "N C"],
        removed: Float[np.ndarray, "N K C"],
        recurs: Float[np.ndarray, " K"] | None = None,
        toward: Mapping[int, str | None] | None = None,
    ) -> ConceptTests:
        """Tests the concepts in `keywords`, by falling impact. The arrays cover the test rows.

        Only a concept with a class in `toward` can be confirmed, and only toward that class.
        """
        edits = self._edit(self._word_sets(concepts, keywords))
        own_classes = [(toward or {}).get(i) for i in keywords]
        directed, free = self._effects(edits, own_classes), self._effects(edits)
        found = map(concept_verdict, own_classes, verdicts(directed), verdicts(free))
        removals = [removal for removal, _ in edits]
        tests = map(_word_test, found, directed, removals)
        real_before, records = self.predictor(self._texts), []
        predicted, real = [np.empty((0, 2))], [np.empty((0, 2))]
        for i, test, removal in zip(keywords, tests, removals, strict=True):
            rows, before = removal.rows, real_before[removal.rows]
            support = functools.partial(_support, self.predictor, before)
            predicted.append(support(intact[rows]) - support(removed[rows, i]))
            real.append(support(before) - support(removal.edited))
            agreement = correlation(predicted[-1][:, 0], real[-1][:, 0])
            again = None if recurs is None else float(recurs[i])
            records.append(ConceptTest(**vars(test), id=i, agreement=agreement, recurs=again))
        leading = [removal for removal in removals[:_LEADING] if removal.per_word is not None]
        own = sum(removal.per_word or 0 for removal in leading)
        control = sum(removal.control_per_word or 0 for removal in leading)
        # A confident model's probability hides all but the few edits that flip it. Log-odds don't.
        x, y = np.concatenate(predicted).T, np.concatenate(real).T
        agreements = list(map(correlation, x, y))
        texts = np.array([row for removal in removals for row in removal.rows], int)
        return ConceptTests(
            agreement=agreements[0],
            agreement_interval=correlation_interval(x[0], y[0], texts),
            agreement_in_probability=agreements[1],
            agreement_cases=sum(map(len, real)),
            texts=len(self._texts),
            effect_per_word=own / len(leading) if leading else None,
            times_control=own / control if control else None,
            concepts=records,
        )

    def word_lists(self, lists: Sequence[Sequence[str]]) -> list[WordListTest]:
        """Tests each list in its strongest direction. Of lists of the same words, one is kept."""
        distinct: dict[frozenset[str], Sequence[str]] = {}
        for words in lists:
            distinct.setdefault(frozenset(words), words)
        edits = self._edit([WordSet.of_phrases(words, self._texts) for words in distinct.values()])
        effects = self._effects(edits)
        tests = map(_word_test, verdicts(effects), effects, (removal for removal, _ in edits))
        return [
            WordListTest(**vars(test), words=list(words))
            for words, test in zip(distinct.values(), tests, strict=True)
        ]

    def shortcuts(self, train: Reading) -> list[Shortcut]:
        """Screens words in training texts, and measures the best in the test texts."""
        if not self._settings.candidates:
            return []
        texts = [*train.texts_as_read(), *self._texts]
        answers = Answers.joined([train.answers, self._test.answers])
        places = np.arange(len(texts))
        sample = Sample(
            train.classifier,
            self.predictor,
            Rows(texts, answers, places),
            ("first", "second")[: 1 + (PAIR_SEPARATOR in texts[0])],
            seed=self._seed,
            held_out=places >= len(train.texts),
        )
        logger.info("Screening up to %d words and phrases for shortcuts", self._settings.candidates)
        return strong_words(sample, self._settings.candidates, self._settings.carriers)

    def _edit(self, sets: Sequence[WordSet]) -> list[tuple[Removal, Changes]]:
        replaces, carriers = self._settings.edit == "replace", self._settings.carriers
        tester = WordTester(
            self.predictor, self._texts, self._lexicon, replaces, carriers, self._seed
        )
        # In one call, since a few texts at a time would leave most of each batch empty.
        self.predictor([text for own in sets for text in tester.removal_texts(own)[1]])
        return [(tester.removal(own), tester.insertion(own)) for own in self._progress(sets)]

    def _effects(
        self, edits: Sequence[tuple[Removal, Changes]], toward: Sequence[str | None] = ()
    ) -> list[list[Effect]]:
        """Returns each set's removal and insertion, toward its class or else its strongest."""
        return [
            [directed_effect(*test, self._directions, own) for test in (removal.changes, insertion)]
            for (removal, insertion), own in zip(edits, toward or [None] * len(edits), strict=True)
        ]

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


def _support(
    model: Classifier, original: Float[np.ndarray, "N C"], other: Float[np.ndarray, "N C"]
) -> Float[np.ndarray, "N 2"]:
    """Returns the log-odds and the probability, in `other`, of what was decided in `original`.

    With several labels, each is a mean over them.
    """
    if model.output is Output.REGRESSION:
        return np.take_along_axis(other, model.decide(original), axis=-1).repeat(2, -1)
    options = model.output.options(other).astype(np.float64)
    decided = model.decide(original)[..., None] == np.arange(options.shape[-1])
    own, rest = (np.sum(options, -1, where=side) + 1e-9 for side in (decided, ~decided))
    return np.stack([np.log(own / rest), own], axis=-1).mean(axis=-2)


def _word_test(verdict: Verdict, effects: Sequence[Effect], removal: Removal) -> WordTest:
    per_word = removal.per_word, removal.control_per_word
    return WordTest(verdict.name, effects[0], effects[1], *per_word, toward=verdict.toward)
