"""All that an audit says, as records."""

import dataclasses

import numpy as np

from hiconcept_jax.audit.findings import Check, Finding, WordEffect
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.fitted.mistakes import Confusion
from hiconcept_jax.explain.text_account import TextAccount
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word
from hiconcept_jax.trials.sample import keyed


@dataclasses.dataclass(frozen=True)
class AuditRecord(Account):
    """What `audit.json` holds."""

    findings: list[Finding]  # The most important first.
    checks: list[Check]
    deciding: list[WordEffect]  # Words that flip texts, with no reason to doubt that they should.
    ignored: list[WordEffect]  # Words that go with a class, and that the model does not use.
    model: str
    data: str
    class_names: tuple[str, ...]
    output: Output
    rows: int
    sampled_rows: int
    labelled: int
    wrong: int
    confusion: Confusion | None
    budget: int
    spent: int
    warnings: list[str]
    skipped: int = 0  # Edited texts that the model could not score.
    requests: int | None = None  # Of a server: the answers that it was asked for.
    notes: list[str] = dataclasses.field(default_factory=list)  # What else was measured.
    cut_share: float = 0.0  # In format 1, the share of texts that were shortened for its proofs.


@dataclasses.dataclass(frozen=True)
class AccountedRow:
    """A row of the page's table."""

    row: int
    text: str
    predicted: str
    label: str | None
    wrong: bool
    findings: list[str]  # The ids of those that list it.
    account: TextAccount | None


def densities_of(account: TextAccount) -> dict[str, float]:
    """Returns each word's strongest relevance in the text, beside that of the mean word."""
    scores, border = np.array(account.scores), account.text.find(PAIR_SEPARATOR)
    mean = np.abs(scores).sum() / max(np.count_nonzero(scores), 1) or 1
    return {
        keyed(
            Word(account.words[i], *account.offsets[i]), 0 <= border < account.offsets[i][0]
        ): float(scores[i] / mean)
        for i in np.argsort(np.abs(scores), kind="stable")
    }
