"""Shares `audit.calls` among the parts of a server's audit."""

import dataclasses

import numpy as np

from hiconcept_jax.app.accounting import UNSEEN_SHARE
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.sources import answered_rows
from hiconcept_jax.app.workload import Workload
from hiconcept_jax.explain.relevance import relevance_costs
from hiconcept_jax.models.served import REQUEST_COST, ServedClassifier

DELETIONS = 6  # The requests for one text's relevance.
_ROW_SHARE, _ACCOUNT_SHARE = 0.2, 0.15
_SPARE_SHARE = 0.03  # For the requests that a busy server makes us repeat.


def within_calls(settings: Settings, workload: Workload) -> tuple[Settings, Workload, list[str]]:
    """Asks for a sample of the rows. Returns the account's settings, the rows, and warnings."""
    served, calls = workload.classifier, settings.audit.calls
    assert isinstance(served, ServedClassifier)
    served.announce(calls)
    served.server.limit = calls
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
    return max(int((1 - _SPARE_SHARE) * settings.audit.calls) - len(served.asked), 0) * REQUEST_COST
