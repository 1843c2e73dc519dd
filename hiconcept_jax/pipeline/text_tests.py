"""Tests a subject's concepts, and users' word lists, by editing held-out texts."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.errors import require
from hiconcept_jax.evidence import pair_changes, shortcuts
from hiconcept_jax.evidence.controls import Lexicon
from hiconcept_jax.evidence.predictor import Predictor
from hiconcept_jax.evidence.verdicts import correlation, verdicts
from hiconcept_jax.evidence.word_tests import Removal, WordSet, WordTester
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.forward import activations_of
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.pipeline.progress import progress_bar
from hiconcept_jax.pipeline.reading import texts_as_read, tokens_as_read
from hiconcept_jax.pipeline.subject import Subject
from hiconcept_jax.pipeline.verify_settings import VerifySettings
from hiconcept_jax.pipeline.wording import Wording
from hiconcept_jax.text.words import split_words, term, word_scores
from hiconcept_jax.toy import benchmark

_INSERTED_KEYWORDS = 5
_LEADING = 5
_SCREENING_TEXTS = 64

logger = logging.getLogger(__name__)


class TextTests:
    def __init__(self, subject: Subject, wording: Wording, settings: VerifySettings) -> None:
        classifier = subject.classifier
        require(
            classifier.can(Ability.TEXT) and subject.settings.data.source != benchmark.SOURCE,
            "verify edits texts and runs the classifier on them, so it needs a text model. This "
            "run was made from saved arrays or pictures.",
        )
        self._subject, self._wording, self._settings = subject, wording, settings
        self._rows = subject.examples.rows_of("test")[: settings.texts]
        self._texts = texts_as_read(subject, self._rows)
        self._lexicon = Lexicon(wording.texts_as_read)
        self.predictor = Predictor(self._classify, classifier.output, len(classifier.class_names))
        self.predictor.remember(self._texts, subject.activations.probabilities[self._rows])

    def concepts(
        self,
        concepts: ConceptModel,
        keywords: Mapping[int, Sequence[str]],
        intact: Float[np.ndarray, "N C"],
        removed: Float[np.ndarray, "N K C"],
    ) -> dict[str, Any]:
        """`keywords` names the concepts to test, by falling impact. The arrays cover test rows."""
        sets = self._word_sets(concepts, keywords)
        records, removals = self._test(sets)
        real_before = self.predictor(self._texts)
        predicted, real = [np.empty((0, 2))], [np.empty((0, 2))]
        for i, record, removal in zip(keywords, records, removals, strict=True):
            rows, before = removal.rows, real_before[removal.rows]
            support = functools.partial(self.predictor.support, before)
            predicted.append(support(intact[rows]) - support(removed[rows, i]))
            real.append(support(before) - support(removal.edited))
            record |= {"id": i, "agreement": correlation(predicted[-1][:, 0], real[-1][:, 0])}
        leading = [removal for removal in removals[:_LEADING] if removal.per_word is not None]
        own = sum(removal.per_word or 0 for removal in leading)
        control = sum(removal.control_per_word or 0 for removal in leading)
        # A confident model's probability hides all but the few edits that flip it. Log-odds don't.
        agreements = list(map(correlation, np.concatenate(predicted).T, np.concatenate(real).T))
        return {
            "agreement": agreements[0],
            "agreement_in_probability": agreements[1],
            "agreement_cases": sum(map(len, real)),
            "texts": len(self._texts),
            "effect_per_word": own / len(leading) if leading else None,
            "times_control": own / control if control else None,
            "concepts": records,
        }

    def word_lists(self, lists: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        records, _ = self._test([WordSet.of_phrases(phrases, self._texts) for phrases in lists])
        return [{"words": list(w), **record} for w, record in zip(lists, records, strict=True)]

    def shortcuts(self) -> list[dict[str, Any]]:
        subject, settings = self._subject, self._settings
        if not settings.candidates:
            return []
        documents = self._wording.documents
        chosen = self.predictor.chosen(subject.split("train").probabilities[: len(documents)])
        pool = shortcuts.candidates(documents, chosen, settings.candidates)
        names, rng = subject.classifier.class_names, np.random.default_rng(subject.settings.seed)
        search = shortcuts.ShortcutSearch(self.predictor, self._lexicon, names, rng)
        logger.info("Screening %d words and pairs of words for shortcuts", len(pool))
        validation = subject.examples.rows_of("validation")
        screening = texts_as_read(subject, validation[:_SCREENING_TEXTS])
        survivors = search.screen(pool, screening) if pool else []
        return search.measure(survivors, self._texts, settings.carriers)

    def pairs(self, concepts: ConceptModel, pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
        subject = self._subject
        require(
            not subject.settings.data.pair_column,
            "A file of pairs holds single texts and their edits, but this run's model reads "
            "sentence pairs. Leave --pairs out.",
        )
        texts = [text for pair in pairs[: self._settings.max_pairs] for text in pair]
        rows = activations_of(subject.classifier, subject.settings.model.layer, texts)
        train = subject.split("train")
        model = pair_changes.AmountModel.fit(
            pair_changes.concept_amounts(scoring.token_codes(concepts, train)), train.probabilities
        )
        held = pair_changes.concept_amounts(scoring.token_codes(concepts, rows))
        real = rows.probabilities[1::2] - rows.probabilities[::2]
        return pair_changes.explain_changes(model.contributions(held[1::2] - held[::2]), real)

    def _test(self, sets: Sequence[WordSet]) -> tuple[list[dict[str, Any]], list[Removal]]:
        settings, rng = self._settings, np.random.default_rng(self._subject.settings.seed)
        tester = WordTester(
            self.predictor,
            self._texts,
            self._lexicon,
            settings.edit == "replace",
            settings.carriers,
            rng,
        )
        results = []
        with progress_bar("Editing texts", len(sets), "concept") as bar:
            for words in sets:
                results.append((tester.removal(words), tester.insertion(words)))
                bar.update()
        found = verdicts([(removal.effect, insertion) for removal, insertion in results])
        records = [
            {
                "verdict": verdict,
                "removal": dataclasses.asdict(removal.effect),
                "insertion": dataclasses.asdict(insertion),
                "effect_per_word": removal.per_word,
                "control_per_word": removal.control_per_word,
            }
            for (removal, insertion), verdict in zip(results, found, strict=True)
        ]
        return records, [removal for removal, _ in results]

    def _word_sets(
        self, concepts: ConceptModel, keywords: Mapping[int, Sequence[str]]
    ) -> list[WordSet]:
        """A token-level concept has the words where it is strongest; a pooled one, its keywords."""
        subject = self._subject
        if not subject.token_level:
            return [WordSet.of_phrases(words, self._texts) for words in keywords.values()]
        codes = scoring.token_codes(concepts, subject.activations.subset(self._rows))
        owners = []
        for (text, offsets), code in zip(tokens_as_read(subject, self._rows), codes, strict=True):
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

    def _classify(self, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
        return activations_of(self._subject.classifier, LAST_LAYER, texts).probabilities
