"""Tests concepts, and users' word lists, by editing held-out texts."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hiconcept_jax.audit import concept_tests
from hiconcept_jax.audit.concept_tests import OTHER_DIRECTION, Push, Verdict
from hiconcept_jax.audit.pair_changes import PairChanges
from hiconcept_jax.audit.settings import VerifySettings
from hiconcept_jax.audit.strong_words import Shortcut, strong_words
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.classifier import Answers, Classifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.edits import find_phrases
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words, term, terms, word_scores
from hiconcept_jax.trials.effects import CONFIRMED, UNDECIDED, Effect
from hiconcept_jax.trials.sample import Rows, Sample
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import correlation, correlation_interval
from hiconcept_jax.trials.trial import AFTER, BEFORE, Outcome, run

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
        tried = [e for e in (self.removal, self.insertion) if e.texts >= STANDARDS.fewest_texts]
        if self.verdict == UNDECIDED and tried:
            ahead = any(one.excess_interval and one.excess_interval[0] > 0 for one in tried)
            return "above its control on average, but in too few texts" if ahead else "undecided"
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


class WordSet(NamedTuple):
    places: Sequence[Sequence[Word]]  # Where it occurs in each test text.
    phrases: Sequence[str]  # What to insert elsewhere.


class _Edited(NamedTuple):
    removal: Outcome
    fair: Outcome  # The texts that have as many other words, and so a control.
    insertion: Outcome
    per_word: tuple[float | None, float | None]  # The change in probability, and the control's.


class TextTests:
    """Edits the first test texts. Control words and shortcuts come from the training texts too."""

    def __init__(
        self,
        train: Reading,
        test: Reading,
        settings: VerifySettings,
        seed: int,
        progress: Callable[[Sequence[WordSet]], Iterable[WordSet]] = iter,
    ) -> None:
        test.classifier.require(Ability.WORDS, "Editing texts")
        self._test, self._settings, self._progress = test.first(settings.texts), settings, progress
        self._texts = self._test.texts_as_read()
        texts = [*self._texts, *train.texts_as_read()]
        rows = np.arange(len(texts))
        self._sample = Sample(
            test.classifier,
            Predictor(test.classifier, test.middle),
            Rows(texts, Answers.joined([self._test.answers, train.answers]), rows),
            ("first", "second")[: 1 + (PAIR_SEPARATOR in texts[0])],
            seed=seed,
            held_out=rows < len(self._texts),
        )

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
        directed, free = self._pushes(edits, own_classes), self._pushes(edits)
        judged = map(concept_tests.verdicts, (directed, free))
        tests = map(
            _word_test, map(concept_tests.concept_verdict, own_classes, *judged), directed, edits
        )
        records, predicted, real = [], [np.empty((0, 2))], [np.empty((0, 2))]
        for i, test, edited in zip(keywords, tests, edits, strict=True):
            rows, (before, after, _) = edited.removal.rows, edited.removal.probabilities
            support = functools.partial(_support, self._sample.classifier, before)
            predicted.append(support(intact[rows]) - support(removed[rows, i]))
            real.append(support(before) - support(after))
            agreement = correlation(predicted[-1][:, 0], real[-1][:, 0])
            again = None if recurs is None else float(recurs[i])
            records.append(ConceptTest(**vars(test), id=i, agreement=agreement, recurs=again))
        leading = [edited.per_word for edited in edits[:_LEADING] if edited.per_word[0] is not None]
        own, control = (sum(one[side] or 0 for one in leading) for side in (0, 1))
        # A confident model's probability hides all but the few edits that flip it. Log-odds don't.
        x, y = np.concatenate(predicted).T, np.concatenate(real).T
        agreements = list(map(correlation, x, y))
        texts = np.array([row for edited in edits for row in edited.removal.rows], int)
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
        edits = self._edit([self._of_phrases(words) for words in distinct.values()])
        pushes = self._pushes(edits)
        tests = map(_word_test, concept_tests.verdicts(pushes), pushes, edits)
        return [
            WordListTest(**vars(test), words=list(words))
            for words, test in zip(distinct.values(), tests, strict=True)
        ]

    def shortcuts(self) -> list[Shortcut]:
        """Screens words in training texts, and measures the best in the test texts."""
        if not (most := self._settings.candidates):
            return []
        logger.info("Screening up to %d words and phrases for shortcuts", most)
        return strong_words(self._sample, most, self._settings.carriers)

    def _edit(self, sets: Sequence[WordSet]) -> list[_Edited]:
        return list(map(self._edited, self._progress(sets)))

    def _edited(self, words: WordSet) -> _Edited:
        sample, texts, rows = self._sample, self._texts, range(len(self._texts))
        trial = concept_tests.removal(
            sample,
            rows,
            lambda row: (texts[row], words.places[row]),
            self._settings.edit == "replace",
        )
        removal = run(sample, dataclasses.replace(trial, one_per_family=False))
        counts = np.array([len(words.places[row]) for row in removal.rows], int)
        fair = 2 * counts <= [len(terms(texts[row])) for row in removal.rows]
        moves = np.abs(removal.probabilities[AFTER:] - removal.probabilities[BEFORE]).max(axis=-1)
        per_word = (
            float(own[fair].sum() / counts[fair].sum()) if fair.any() else None for own in moves
        )
        fair &= np.isin(removal.rows, sample.one_per_family(removal.rows[fair]))
        lacking = [row for row in rows if not words.places[row]]
        insertion = run(
            sample, concept_tests.insertion(sample, lacking, words.phrases), self._settings.carriers
        )
        return _Edited(removal, removal.only(fair), insertion, (next(per_word), next(per_word)))

    def _pushes(
        self, edits: Sequence[_Edited], toward: Sequence[str | None] = ()
    ) -> list[list[Push]]:
        """Returns each set's removal and insertion, toward its class or else its strongest."""
        push = functools.partial(concept_tests.push_of, self._sample)
        return [
            [push(edited.fair, False, own), push(edited.insertion, True, own)]
            for edited, own in itertools.zip_longest(edits, toward)
        ]

    def _of_phrases(self, phrases: Sequence[str]) -> WordSet:
        found = ({*itertools.chain(*find_phrases(text, phrases))} for text in self._texts)
        return WordSet([sorted(own, key=lambda word: word.start) for own in found], phrases)

    def _word_sets(
        self, concepts: ConceptModel, keywords: Mapping[int, Sequence[str]]
    ) -> list[WordSet]:
        """Gives a concept the words where it is strongest or, if it is pooled, its keywords."""
        if not self._test.token_level:
            return list(map(self._of_phrases, keywords.values()))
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


def _word_test(verdict: Verdict, pushes: Sequence[Push], edited: _Edited) -> WordTest:
    removal, insertion = (push.effect for push in pushes)
    return WordTest(verdict.name, removal, insertion, *edited.per_word, toward=verdict.toward)
