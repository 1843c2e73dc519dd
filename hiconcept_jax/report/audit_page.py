"""An audit's `report.html`: the findings, the concepts, and rows that open their accounts."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from hiconcept_jax.audit.audit_record import AccountedRow, AuditRecord
from hiconcept_jax.report.audit_wording import KINDS, span
from hiconcept_jax.report.differences import changes, opening
from hiconcept_jax.report.pages import render_fragment, render_page
from hiconcept_jax.text.excerpts import rate

# The page stays under 5 MB: the rows get what the rest leaves, less the text that names them.
_PAGE_BYTES, _TABLE_BYTES = 4_800_000, 3_600_000


class _ShownRow(NamedTuple):
    row: AccountedRow
    html: Markup


def render_audit(record: AuditRecord, rows: Sequence[AccountedRow]) -> bytes:
    """Returns the page. Its table takes `rows` from the start, for as long as they fit."""
    room = min(_PAGE_BYTES - len(_page(record, [])), _TABLE_BYTES)
    return _page(record, list(_fitting(record, rows, room)))


def _page(record: AuditRecord, shown: Sequence[_ShownRow]) -> bytes:
    return render_page(
        "audit",
        ("report.css", "account.css", "confusion.css", "rows.js"),
        account=record,
        run=record,
        metrics={"warnings": []},
        rows=[html for _, html in sorted(shown, key=lambda one: one.row.row)],
        wrong_in_table=sum(row.wrong for row, _ in shown),
        in_table=collections.Counter(name for row, _ in shown for name in row.findings),
        changes=changes,
        kinds=KINDS,
        rate=rate,
        span=span,
    )


def _fitting(record: AuditRecord, rows: Sequence[AccountedRow], room: int) -> Iterator[_ShownRow]:
    for row in rows:
        html = render_fragment("audit_row.html", row=row, run=record, opening=opening)
        if (room := room - len(html.encode(errors="replace"))) < 0:
            return
        yield _ShownRow(row, Markup(html))
