"""`verify`: tests a finished run against the real classifier, and adds that to its report."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hiconcept_jax.app import folders, training
from hiconcept_jax.app.directory import VERIFICATION, read_header, read_removals, write_verification
from hiconcept_jax.app.extraction import Extracted, extract
from hiconcept_jax.app.library import load_run
from hiconcept_jax.app.progress import with_progress
from hiconcept_jax.app.settings import Settings, file_layout
from hiconcept_jax.app.sources import read_other
from hiconcept_jax.app.workload import workload_of
from hiconcept_jax.audit.pair_changes import PairChanges, explain_pairs
from hiconcept_jax.audit.verification import TextTests, Verification
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.core import scoring
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.data.load import read_pairs, read_texts
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecord
from hiconcept_jax.explain.fitted.redundancy import recurrence
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.models.abilities import Ability

logger = logging.getLogger(__name__)


def verify(
    folder: Path,
    overrides: dict[str, str],
    word_lists: Sequence[Sequence[str]] = (),
    examples: str | None = None,
    pairs: str | None = None,
) -> tuple[Verification, list[ConceptRecord]]:
    """Returns what it found, and the run's concepts. `examples` and `pairs` name files.

    Earlier word lists are tested again, so that all share one set of settings and one correction.
    """
    layout, overrides = file_layout(overrides)
    own = {
        key: value for key, value in overrides.items() if key.startswith(("verify.", "data.source"))
    }
    run = load_run(folder, {key: value for key, value in overrides.items() if key not in own})
    settings = run.settings.replace(own)
    pairs = pairs or settings.verify.pairs
    pair_texts = read_other(read_pairs, pairs, layout, settings.data) if pairs else []
    example_texts = read_other(read_texts, examples, layout, settings.data) if examples else []
    require(
        settings.data.source,
        f"The run in {folder} was made from a table in memory. Save that, and give it with --data.",
    )
    workload = workload_of(settings, run.classifier)
    header = read_header(folder)
    require(
        workload.fingerprint_with(header.classifier_fingerprint) == header.fingerprint,
        f"{settings.data.source} no longer holds the rows of the run in {folder}. Point "
        "--data to the original.",
    )
    run.classifier.require(Ability.WORDS, "verify")
    extracted = extract(workload, settings.cache)
    wording = Wording(train := extracted.split("train"))
    tests = text_tests(extracted, wording, settings)
    if example_texts:
        word_lists = [*word_lists, wording.distinctive_words(example_texts)]
    with folders.held(folder):
        earlier_lists, earlier_pairs = _earlier(folder)
        pair_texts = pair_texts[: settings.verify.max_pairs]
        changes = explain_pairs(train, run.concepts, pair_texts) if pair_texts else earlier_pairs
        keywords = {concept.id: concept.keywords for concept in run.live}
        toward = {concept.id: concept.pushes_toward for concept in run.live}
        removals, recurs = read_removals(folder), _refit(extracted, run.concepts, settings)
        result = Verification(
            **vars(tests.concepts(run.concepts, keywords, *removals, recurs, toward)),
            pairs=changes,
            word_lists=tests.word_lists([*word_lists, *earlier_lists]),
            shortcuts=tests.shortcuts(),
            settings=settings.verify,
            signed=True,
        )
        write_verification(folder, result)
    return result, run.live


def text_tests(extracted: Extracted, wording: Wording, settings: Settings) -> TextTests:
    progress = functools.partial(with_progress, "Editing texts", "concept")
    return TextTests(
        wording.rows, extracted.split("test"), settings.verify, settings.seed, progress
    )


def _earlier(folder: Path) -> tuple[list[list[str]], PairChanges | None]:
    """Returns the word lists of the last `verify`, and what it found in pairs."""
    if not (folder / VERIFICATION).exists():
        return [], None
    try:
        earlier = files.read_record(folder / VERIFICATION, Verification)
    except UserError as error:
        logger.warning("Earlier word lists are not kept: %s", error)
        return [], None
    return [test.words for test in earlier.word_lists], earlier.pairs


def _refit(
    extracted: Extracted, concepts: ConceptModel, settings: Settings
) -> Float[np.ndarray, " K"] | None:
    """Fits with other seeds, and returns the share of those fits that find each concept again."""
    if not settings.verify.seeds:
        return None

    def codes(model: ConceptModel) -> Float[np.ndarray, "positions K"]:
        return np.concatenate(scoring.token_codes(model, extracted.split("test").activations))

    logger.info("Fitting with %d other seeds", settings.verify.seeds)
    seeds = ((settings.seed + step) % 2**31 for step in range(1, settings.verify.seeds + 1))
    others = (training.fit(extracted, settings.replace({"seed": seed}), None) for seed in seeds)
    return recurrence(codes(concepts), (codes(other.concepts) for other in others))
