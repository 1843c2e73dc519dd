"""An audit's `report.html`: the findings, the concepts, and rows that open their accounts."""

import difflib
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from hiconcept_jax.describe.audit_record import AccountedRow, AuditRecord
from hiconcept_jax.evidence.sample import CARRIER_WORDS
from hiconcept_jax.report.pages import render_fragment, render_page
from hiconcept_jax.text.excerpts import Segment, clip, segments
from hiconcept_jax.text.words import split_words

_TABLE_BYTES, _ROW_BYTES = 3_600_000, 60_000  # So that the page stays under 5 MB.
_QUOTED_CHARACTERS = 600


def render_audit(record: AuditRecord, rows: Sequence[AccountedRow]) -> bytes:
    shown = dict(_fitting(rows))
    return render_page(
        "audit",
        ("report.css", "account.css", "confusion.css", "rows.js"),
        account=record,
        run=record,
        metrics={"warnings": []},
        rows=[shown[row] for row in sorted(shown)],
        in_table={name for row in rows if row.row in shown for name in row.findings},
        changes=changes,
        carrier_words=CARRIER_WORDS,
    )


def _fitting(rows: Sequence[AccountedRow]) -> Iterator[tuple[int, Markup]]:
    room = _TABLE_BYTES
    for row in rows:
        html = render_fragment("audit_row.html", row=row)
        if (size := len(html.encode(errors="replace"))) <= _ROW_BYTES:
            if (room := room - size) < 0:
                return
            yield row.row, Markup(html)


def changes(text: str, other: str | None) -> list[Segment]:
    """Returns the text in stretches, with a highlight on the words that the other text lacks."""
    text = clip(text, _QUOTED_CHARACTERS)
    own, others = split_words(text), split_words(clip(other or text, 2 * _QUOTED_CHARACTERS))
    matcher = difflib.SequenceMatcher(
        None, *([w.text for w in x] for x in (own, others)), autojunk=False
    )
    kept = {i for a, _, size in matcher.get_matching_blocks() for i in range(a, a + size)}
    return segments(
        text,
        [w[1:] for w in own],
        [float(i not in kept and w.text != "…") for i, w in enumerate(own)],
    )
