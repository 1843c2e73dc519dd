"""An audit's `report.html`: the findings, the concepts, and rows that open their accounts."""

import collections
import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from hiconcept_jax.describe.audit_record import AccountedRow, AuditRecord
from hiconcept_jax.evidence.sample import CARRIER_WORDS
from hiconcept_jax.report.audit_wording import KINDS, rate, span
from hiconcept_jax.report.pages import render_fragment, render_page
from hiconcept_jax.text.excerpts import Segment, clip, readable, segments
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import Word, split_words

# The page stays under 5 MB: the rows get what the rest leaves, less the text that names them.
_PAGE_BYTES, _TABLE_BYTES = 4_800_000, 3_600_000
_QUOTED_CHARACTERS, _LEAD_CHARACTERS, _COMPARED_CHARACTERS = 400, 150, 800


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
        carrier_words=CARRIER_WORDS,
        kinds=KINDS,
        rate=rate,
        span=span,
    )


def _fitting(record: AuditRecord, rows: Sequence[AccountedRow], room: int) -> Iterator[_ShownRow]:
    for row in rows:
        html = render_fragment("audit_row.html", row=row, run=record, opening=_opening)
        if (room := room - len(html.encode(errors="replace"))) < 0:
            return
        yield _ShownRow(row, Markup(html))


def _opening(text: str, length: int) -> str:
    """Returns the start of a text, or of each sentence of a pair."""
    parts = text.split(PAIR_SEPARATOR, 1)
    return readable(PAIR_SEPARATOR.join(clip(part, length // len(parts)) for part in parts))


def changes(text: str, other: str | None) -> list[Segment]:
    """Quotes a text around its first difference, and highlights the words that the other lacks.

    Where no word is the same, as after a change of case, it highlights none.
    """
    if other is None:
        return [(_opening(text, _QUOTED_CHARACTERS), 0)]
    sentences, others = text.split(PAIR_SEPARATOR), other.split(PAIR_SEPARATOR)
    if len(sentences) == len(others) == 2:
        first, second = map(changes, sentences, others)
        return [*first, (readable(PAIR_SEPARATOR), 0), *second]
    start = _quote_start(text, other)
    quoted = clip(text[start:], _QUOTED_CHARACTERS)
    own, theirs = (split_words(one[start : start + _COMPARED_CHARACTERS]) for one in (text, other))
    kept = _shared(own, theirs)
    has_anchor = len(own) == 1 or any(own[i].text.lower() != own[i].text.upper() for i in kept)
    new = [w[1:] for i, w in enumerate(own) if i not in kept and w.end <= len(quoted)] * has_anchor
    return [("… ", 0)] * (start > 0) + segments(quoted, new, [1.0] * len(new))


def _quote_start(text: str, other: str) -> int:
    """Returns the start of a word a little before the texts part, or 0 if they do so early."""
    pairs = enumerate(zip(text, other, strict=False))
    same = next((i for i, (a, b) in pairs if a != b), min(len(text), len(other)))
    if text == other or same < _QUOTED_CHARACTERS - _LEAD_CHARACTERS // 2:
        return 0
    return text.find(" ", same - _LEAD_CHARACTERS, same) + 1 or same - _LEAD_CHARACTERS


def _shared(own: Sequence[Word], theirs: Sequence[Word]) -> set[int]:
    """Returns the places of the words in `own` that `theirs` has too, in the same order."""
    matcher = difflib.SequenceMatcher(
        None, [word.text for word in own], [word.text for word in theirs], autojunk=False
    )
    return {
        i for first, _, size in matcher.get_matching_blocks() for i in range(first, first + size)
    }
