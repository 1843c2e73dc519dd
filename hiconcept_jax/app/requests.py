"""Plans the requests to a server: shares `audit.calls`, and counts those of an explanation."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hiconcept_jax.app.accounting import UNSEEN_SHARE
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import answered_rows
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS
from hiconcept_jax.explain.relevance import relevance_costs
from hiconcept_jax.explain.settings import PhraseSettings
from hiconcept_jax.models.served import REQUEST_COST, ServedClassifier
from hiconcept_jax.trials.sample import Sample
from hiconcept_jax.trials.trial import LOOKS

DELETIONS = 6  # The requests for one text's relevance.
_ROW_SHARE, _ACCOUNT_SHARE = 0.2, 0.15
_SPARE_SHARE = 0.03  # For the requests that a busy server makes us repeat.
_FOR_ONE_TEXT = 300  # In place of the default budgets of the word methods.
_TEXTS_PER_CALL = 8  # A classifier's route takes more, but a trial's small steps don't fill it.


def within_calls(settings: Settings, workload: Workload) -> tuple[Settings, Workload, list[str]]:
    """Asks for a sample of the rows. Returns the account's settings, the rows, and warnings."""
    served, calls = workload.classifier, settings.audit.calls
    assert isinstance(served, ServedClassifier)
    served.server.limit = calls
    served.announce(calls)
    calls = _texts_allowed(settings, served)
    count = len(workload.examples.texts)  # They are shuffled, but a source's own splits are not.
    rows = np.random.default_rng(0).permutation(count)[: int(_ROW_SHARE * calls)]
    examples, warnings = answered_rows(served, workload.examples.take(np.sort(rows)))
    texts = _ACCOUNT_SHARE * calls / DELETIONS / (1 + UNSEEN_SHARE)
    tokens = min(settings.account.tokens, int(texts * relevance_costs(served, [""])[0]))
    return (
        settings.replace({"account.tokens": tokens}),
        dataclasses.replace(workload, examples=examples),
        warnings,
    )


def budget_left(settings: Settings, served: ServedClassifier) -> int:
    return (
        max(int((1 - _SPARE_SHARE) * _texts_allowed(settings, served)) - len(served.asked), 0)
        * REQUEST_COST
    )


def noise_note(served: ServedClassifier, sample: Sample) -> str:
    rows = sample.half(True)[: LOOKS[0]]
    sample.predictor.spend(len(rows) * REQUEST_COST)
    differ = served.disagreement([sample.rows.texts[row] for row in rows])
    return f"Asked again, the server gave another answer for {differ.sum()} of {len(differ)} texts."


def for_words(
    served: ServedClassifier, options: PhraseSettings, methods: Sequence[str], words: int
) -> PhraseSettings:
    """Returns the settings for one text of so many words, and says what they may cost."""
    usual = [
        n for n in ("max_calls", "samples") if getattr(options, n) == getattr(PhraseSettings, n)
    ]
    options = dataclasses.replace(options, **dict.fromkeys(usual, _FOR_ONE_TEXT))  # type: ignore[arg-type]
    budget = max(options.max_calls, options.samples)
    served.announce(sum(budget + PHRASE_METHODS[m].calls_per_word * (words + 1) for m in methods))
    return options


def _texts_allowed(settings: Settings, served: ServedClassifier) -> int:
    return settings.audit.calls * (1 if served.chats else _TEXTS_PER_CALL)
