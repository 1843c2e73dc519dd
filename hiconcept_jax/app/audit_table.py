"""Chooses the rows of an audit's page, and explains as many of them as it can afford."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from hiconcept_jax.app.accounting import Accounted
from hiconcept_jax.audit.audit_record import AccountedRow
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.explain.relevance import NO_CLASS, relevance_costs, word_relevance
from hiconcept_jax.explain.text_account import TextAccount, account_for_texts
from hiconcept_jax.explain.units import Encode
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.trials.sample import Rows

TOKENS = 12_000  # For the accounts of rows that the account's own sample lacks.
_MOST_ROWS, _MOST_EXPLAINED = 5000, 600


def table_of(
    classifier: Classifier,
    examples: Examples,
    rows: Rows,
    accounted: Accounted,
    encode: Encode | None,
    findings: Sequence[Finding],
    tokens: int,
) -> list[AccountedRow]:
    """Returns the quoted rows, then the findings' in turns, then the wrong, and then others."""
    quoted = [one.row for found in findings for one in found.examples if one.row is not None]
    listed = [examples.places(found.rows).tolist() for found in findings]
    in_turns = (row for turn in itertools.zip_longest(*listed) for row in turn if row is not None)
    wanted = [*examples.places(quoted).tolist(), *in_turns, *np.flatnonzero(rows.wrong).tolist()]
    wanted = list(dict.fromkeys(wanted))[:_MOST_ROWS]
    sides = {row: _sides(classifier, rows, row) for row in wanted}
    accounts = {
        row: account
        for row, account in zip(accounted.rows, accounted.texts, strict=True)
        if _is_between(classifier, account, sides.get(row, (NO_CLASS, NO_CLASS)))
    }
    missing = [row for row in wanted if row not in accounts][: _MOST_EXPLAINED * bool(tokens)]
    by_sides, concepts, whole = collections.defaultdict(list), accounted.concepts, accounted.account
    costs = (
        relevance_costs(classifier, [rows.texts[r] for r in missing]) if missing else np.empty(0)
    )
    for row in missing[: np.searchsorted(np.cumsum(costs), tokens) + 1]:
        by_sides[sides[row]].append(row)
    found = [
        one
        for classes, own in by_sides.items()
        for one in word_relevance(classifier, [rows.texts[r] for r in own], concepts.layer, classes)
    ]
    if found:
        more = account_for_texts(
            classifier, concepts, whole.names, found, whole.middle, encode, False
        )
        accounts.update(zip(itertools.chain(*by_sides.values()), more, strict=True))
    of_concepts = examples.places([one.row for own in whole.concepts for one in own.examples])
    order = [*wanted[: len(quoted)], *of_concepts.tolist(), *wanted, *accounts]
    members = [set(own) for own in listed]
    return [
        AccountedRow(
            int(rows.source_rows[row]),
            rows.texts[row],
            _predicted(classifier, rows, row, accounts.get(row)),
            classifier.name(rows.labels[row])
            if rows.labels is not None and rows.labelled[row]
            else None,
            bool(rows.wrong[row]),
            [finding.id for finding, own in zip(findings, members, strict=True) if row in own],
            accounts.get(row),
        )
        for row in list(dict.fromkeys([*order, *range(min(len(rows.texts), _MOST_ROWS))]))[
            :_MOST_ROWS
        ]
    ]


def _predicted(classifier: Classifier, rows: Rows, row: int, account: TextAccount | None) -> str:
    return account.predicted if account else classifier.name(rows.answers.decisions[row])


def _sides(classifier: Classifier, rows: Rows, row: int) -> tuple[int, int]:
    """Returns the classes of a wrong row's margin: the prediction and the gold label."""
    if (
        rows.labels is None
        or not rows.wrong[row]
        or len(classifier.class_names) + classifier.output.has_level < 3
    ):
        return NO_CLASS, NO_CLASS
    said, gold = rows.answers.decisions[row], rows.labels[row]
    if classifier.output.has_level:
        return int((said != gold).argmax()), NO_CLASS
    return int(said[0]), int(gold[0])


def _is_between(classifier: Classifier, account: TextAccount, sides: tuple[int, int]) -> bool:
    pairs = zip((account.toward, account.against), sides, strict=True)
    return all(side == NO_CLASS or name == classifier.class_names[side] for name, side in pairs)
