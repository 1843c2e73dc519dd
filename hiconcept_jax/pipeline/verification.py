"""`verify`: tests a finished run against the real classifier, and adds that to its report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.errors import require
from hiconcept_jax.data.load import read_texts
from hiconcept_jax.data.pairs import read_pairs
from hiconcept_jax.evidence.redundancy import best_matches
from hiconcept_jax.pipeline import fitting, workdir
from hiconcept_jax.pipeline.findings import live_concepts
from hiconcept_jax.pipeline.saved_run import load_run
from hiconcept_jax.pipeline.settings import Settings
from hiconcept_jax.pipeline.subject import Subject, subject_of
from hiconcept_jax.pipeline.text_tests import TextTests
from hiconcept_jax.pipeline.wording import Wording
from hiconcept_jax.report import run_page
from hiconcept_jax.storage import files
from hiconcept_jax.storage.array_files import read_arrays
from hiconcept_jax.text.keywords import Keyword, WordTable, words_of
from hiconcept_jax.text.words import terms

_RECURS_ABOVE = 0.7  # The correlation of codes at which two fits found the same concept.

logger = logging.getLogger(__name__)


def verify(
    folder: Path,
    overrides: dict[str, str],
    word_lists: Sequence[Sequence[str]] = (),
    examples: str | None = None,
    pairs: str | None = None,
) -> dict[str, Any]:
    own = {
        key: value for key, value in overrides.items() if key.startswith(("verify.", "data.source"))
    }
    run = load_run(folder, {key: value for key, value in overrides.items() if key not in own})
    settings = run.settings.replace(own)
    pair_texts = read_pairs(pairs) if (pairs := pairs or settings.verify.pairs) else None
    subject = subject_of(settings, run.classifier)
    require(
        subject.fingerprint == files.read_json(folder / workdir.SETTINGS)["fingerprint"],
        f"{settings.data.source} no longer holds the rows of the run in {folder}. Point "
        "--config.data.source to the original.",
    )
    wording = Wording(subject)
    tests = TextTests(subject, wording, settings.verify)
    if examples:
        word_lists = [*word_lists, _distinctive_words(read_texts(examples), wording)]
    with files.locked(folder, wait=False):
        compared = tests.pairs(run.concepts, pair_texts) if pair_texts else None
        saved = read_arrays(str(folder / workdir.REMOVALS), required=("intact", "removed"))
        keywords = {concept["id"]: concept["keywords"] for concept in run.live}
        result = tests.concepts(run.concepts, keywords, saved["intact"], saved["removed"])
        recurs = recurrence(subject, run.concepts)
        for concept in result["concepts"]:
            concept["recurs"] = None if recurs is None else float(recurs[concept["id"]])
        result |= {
            "pairs": compared,
            "word_lists": tests.word_lists(word_lists),
            "shortcuts": tests.shortcuts(),
            "settings": vars(settings.verify),
        }
        files.write_json(folder / run_page.VERIFICATION, result)
        run_page.write_report(folder)
    return result


def text_edit_metrics(
    subject: Subject,
    wording: Wording,
    settings: Settings,
    concepts: ConceptModel,
    measured: scoring.Measurements,
    keywords: Sequence[Sequence[Keyword]],
) -> dict[str, Any]:
    """The headline figures of `verify`, for a cell of a comparison."""
    tests = TextTests(subject, wording, settings.verify)
    live = {i: words_of(keywords[i]) for i in live_concepts(subject, concepts, measured)}
    found = tests.concepts(concepts, live, measured.intact, measured.removed)
    metrics = {name: found[name] for name in ("agreement", "effect_per_word", "times_control")}
    if settings.verify.pairs:
        metrics["pair_agreement"] = tests.pairs(concepts, read_pairs(settings.verify.pairs))[
            "agreement"
        ]
    return metrics


def recurrence(subject: Subject, concepts: ConceptModel) -> np.ndarray | None:
    """For each concept, the share of fits with other seeds that find it again."""
    settings = subject.settings
    if not settings.verify.seeds:
        return None

    def codes(model: ConceptModel) -> np.ndarray:
        return np.concatenate(scoring.token_codes(model, subject.split("test")))

    logger.info("Fitting with %d other seeds", settings.verify.seeds)
    seeds = ((settings.seed + step) % 2**31 for step in range(1, settings.verify.seeds + 1))
    others = (fitting.fit(subject, settings.replace({"seed": seed}), None) for seed in seeds)
    own = codes(concepts)
    return np.mean([best_matches(own, codes(o.concepts)) >= _RECURS_ABOVE for o in others], axis=0)


def _distinctive_words(examples: Sequence[str], wording: Wording) -> list[str]:
    documents = [*map(terms, examples), *wording.documents]
    table, is_example = WordTable(documents), np.arange(len(documents)) < len(examples)
    found = table.keywords(table.excess(is_example[:, None].astype(np.float32), 1.0)[0], {})
    require(found, "No word sets the texts of --examples apart. Give more, or use --words.")
    return words_of([keyword for keyword in found if keyword.weight >= 0.5])
