"""Computes the account on a sample of a workload's rows, or takes it from the cache."""

import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from hiconcept_jax.app.encoders import encoder_for
from hiconcept_jax.app.progress import progress_bar
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.table import select
from hiconcept_jax.explain.account import Account, Concept, account_for_data
from hiconcept_jax.explain.finder import Concepts, find_concepts
from hiconcept_jax.explain.relevance import DELETIONS, relevance_costs, word_relevance
from hiconcept_jax.explain.settings import AccountSettings
from hiconcept_jax.explain.text_account import TextAccount, account_for_texts
from hiconcept_jax.explain.units import Unit
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.network import word_layer
from hiconcept_jax.networks.sentence_encoder import SentenceEncoder
from hiconcept_jax.networks.store import Shard
from hiconcept_jax.text.excerpts import clip

UNSEEN_SHARE = 3 / 8  # The size of the sample that tests the account, beside account.tokens.
_PASSAGE_CONCEPTS, _WORD_CONCEPTS = 40, (32, 128)
# The concepts' deletions: so many texts, unless those hold more than so many times account.tokens.
_MOST_TESTS, _TEST_TOKENS = 600, 1.7
_LANGUAGE_ROWS = 200
_SHORTEST = 12  # A text counts as at least this many tokens.

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Accounted:
    """What the cache holds."""

    account: Account
    concepts: Concepts
    rows: list[int]  # The sample, among the workload's rows.
    shares: list[list[float]]  # Each concept's share of each of those texts.
    texts: list[TextAccount]  # The account of each of them, if that was asked for.


def account_for(
    workload: Workload,
    settings: AccountSettings,
    cache: Path | None,
    each_text: bool = False,
    encoder: SentenceEncoder | None = None,
    most_calls: int = DELETIONS,
) -> tuple[Accounted | None, list[Shard]]:
    """Returns the account if there can be one, and the activations that it met on the way."""
    if not (settings.tokens and workload.classifier.can(Ability.WORDS)):
        return None, []
    shards, encoder = list[Shard](), encoder or open_encoder(workload, settings, cache)
    # An opaque model may have changed for edited texts alone, which no key would show.
    cache = None if workload.classifier.opaque else cache
    path = cache and cache / "accounts" / f"{_key(workload, settings, each_text, encoder)}.json"
    if path and path.exists():
        try:
            return files.read_record(path, Accounted), []
        except UserError:
            logger.warning("Ignoring the cached account %s, which can't be read", path)
    accounted = _compute(workload, settings, each_text, encoder, shards.append, most_calls)
    if path:
        files.write_record(path, accounted)
    return accounted, shards if workload.model.layer == LAST_LAYER else []


def open_encoder(
    workload: Workload, settings: AccountSettings, cache: Path | None
) -> SentenceEncoder | None:
    return encoder_for(settings.encoder, workload.examples.texts[:_LANGUAGE_ROWS], cache)


def _key(
    workload: Workload, settings: AccountSettings, each_text: bool, encoder: SentenceEncoder | None
) -> str:
    return files.digest(
        workload.store_key | {"layer": LAST_LAYER, "each_text": each_text},
        *(workload.examples.splits.tolist(), workload.examples.source_rows.tolist()),
        *(list(workload.classifier.class_names), dataclasses.asdict(settings)),
        encoder and (encoder.fingerprint, encoder.location),
    )[:24]


def sample_rows(
    workload: Workload, splits: Sequence[str], tokens: float, seed: int
) -> Int[np.ndarray, " n"]:
    """Draws rows of one split after another, until they hold that many tokens."""
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.permutation(workload.examples.rows_of(name)) for name in splits])
    rows = rows[: int(tokens // _SHORTEST) + 1]
    lengths = relevance_costs(workload.classifier, select(workload.examples.texts, rows))
    return rows[: np.searchsorted(np.maximum(lengths, _SHORTEST).cumsum(), tokens) + 1]


def _compute(
    workload: Workload,
    settings: AccountSettings,
    each_text: bool,
    encoder: SentenceEncoder | None,
    keep: Callable[[Shard], None],
    most_calls: int,
) -> Accounted:
    began, classifier, examples = time.monotonic(), workload.classifier, workload.examples
    depth = max(classifier.depth, 1)
    require(settings.layer < depth, f"account.layer must be below {depth} for this model.")
    layer = word_layer(depth) if settings.layer == LAST_LAYER else settings.layer
    fitted = sample_rows(workload, ["train"], settings.tokens, settings.seed)
    unseen = sample_rows(
        workload, ["test", "validation"], UNSEEN_SHARE * settings.tokens, settings.seed
    )
    rows = np.concatenate([fitted, unseen])
    with progress_bar("Accounting", len(rows), "text") as bar:

        def watch(count: int, shard: Shard | None) -> None:
            bar.update(count)
            if shard:
                keep(shard._replace(rows=rows[shard.rows]))

        texts = select(examples.texts, rows)
        found = word_relevance(classifier, texts, layer, most_calls=most_calls, watch=watch)
    own, others = found[: len(fitted)], found[len(fitted) :]
    unit = Unit(settings.unit) if settings.unit else Unit.suiting(own)
    of_words = int(np.clip(len(classifier.class_names), *_WORD_CONCEPTS))
    count = settings.count or (_PASSAGE_CONCEPTS if unit is Unit.PASSAGE else of_words)
    concepts = find_concepts(own, classifier.output, unit, count, layer, encoder)
    if encoder:
        concepts = dataclasses.replace(
            concepts,
            encoder=encoder.location,
            encoder_commit=encoder.commit,
            encoder_fingerprint=encoder.fingerprint,
        )
    cost = np.maximum(classifier.cost([one.text for one in others]).mean(), _SHORTEST)
    tests = int(min(_MOST_TESTS, _TEST_TOKENS * settings.tokens / cost))
    account, shares = account_for_data(
        *(classifier, concepts, own, others, examples.source_rows[rows]),
        *(encoder, tests, settings.seed, _announce),
    )
    logger.info("Accounted for %d texts in %.0f s", len(rows), time.monotonic() - began)
    asked = found if each_text else []
    each = account_for_texts(
        classifier, concepts, account.names, asked, account.middle, encoder, deleting=False
    )
    return Accounted(account, concepts, rows.tolist(), shares.round(3).tolist(), each)


def _announce(concepts: list[Concept]) -> None:
    """Shows what is coming, since the deletions can take as long as all before them."""
    if concepts:
        leading = "".join(f"\n  {clip(concept.title, 90)}" for concept in concepts[:5])
        logger.info("Testing %d concepts by deleting them. They include:%s", len(concepts), leading)
