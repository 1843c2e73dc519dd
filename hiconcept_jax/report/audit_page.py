"""An audit's `report.html`: the findings, the concepts, and rows that open their accounts."""

import collections
import dataclasses
from collections.abc import Sequence

from markupsafe import Markup

from hiconcept_jax.audit.audit_record import AccountedRow, AuditRecord
from hiconcept_jax.report.audit_wording import KINDS
from hiconcept_jax.report.differences import opening
from hiconcept_jax.report.pages import Commands, render_fragment, render_page

# The page stays under 5 MB: the rows get what the rest leaves, less the text that names them.
_PAGE_BYTES, _TABLE_BYTES = 4_800_000, 3_600_000
_BARE_SHARE = 0.6  # Of the table, for rows without their accounts.


def render_audit(
    record: AuditRecord,
    rows: Sequence[AccountedRow],
    commands: Commands = Commands(),  # noqa: B008
) -> bytes:
    """Returns the page. Its table takes `rows` from the start, and then as many accounts as fit."""
    room = min(_PAGE_BYTES - len(_page(record, [], [], commands)), _TABLE_BYTES)
    shown, used = list[str](), 0

    def html(row: AccountedRow) -> str:
        return render_fragment("audit_row.html", row=row, run=record, opening=opening)

    for row in rows:
        if (
            used := used + _size(bare := html(dataclasses.replace(row, account=None)))
        ) > _BARE_SHARE * room:
            break
        shown.append(bare)
    for place, row in enumerate(rows[: len(shown)]):
        if row.account:
            if (used := used + _size(whole := html(row)) - _size(shown[place])) > room:
                break
            shown[place] = whole
    return _page(record, rows[: len(shown)], shown, commands)


def _size(html: str) -> int:
    return len(html.encode(errors="replace"))


def _page(
    record: AuditRecord, rows: Sequence[AccountedRow], shown: Sequence[str], commands: Commands
) -> bytes:
    return render_page(
        "page",
        ("account.css", "confusion.css"),
        audit=record,
        account=record,
        run=record,
        content=None,
        commands=commands,
        rows=[Markup(shown[n]) for n in sorted(range(len(rows)), key=lambda n: rows[n].row)],
        listed={row.row for row in rows},
        wrong_in_table=sum(row.wrong for row in rows),
        in_table=collections.Counter(name for row in rows for name in row.findings),
        kinds=KINDS,
    )
