"""`report.html`: a run's records as one page."""

import base64
import dataclasses
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from hiconcept_jax.audit.verification import Verification
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.descent import LossCurves
from hiconcept_jax.explain.account import Account
from hiconcept_jax.explain.fitted.concept_effects import ConceptRecords
from hiconcept_jax.explain.fitted.evaluation import RunMetrics
from hiconcept_jax.explain.fitted.report_content import MOST_CARDS, ROW_CHARACTERS, ReportContent
from hiconcept_jax.report.pages import Commands, render_page


@dataclasses.dataclass(frozen=True)
class Heading:
    """What was fitted, and to what."""

    class_names: Sequence[str]
    output: Output
    method: str
    seed: int
    layer: int
    tuned: bool  # Whether the weight of the causal loss was chosen among several fits.
    commands: Commands


@dataclasses.dataclass(frozen=True)
class RunReport:
    """All that the page shows."""

    heading: Heading
    metrics: RunMetrics
    concepts: ConceptRecords
    content: ReportContent
    phases: list[LossCurves]
    patches: bytes = b""  # A PNG file, for a model of pictures.
    verification: Verification | None = None
    account: Account | None = None


def render_report(report: RunReport) -> bytes:
    cards, verified = report.concepts.concepts[:MOST_CARDS], report.verification
    return render_page(
        "page",
        ("account.css", "confusion.css"),
        audit=None,
        commands=report.heading.commands,
        listed={row.row for row in report.content.rows},
        account=report.account,
        run=report.heading,
        metrics=report.metrics,
        phases=report.phases,
        content=report.content,
        live=report.concepts.concepts,
        hidden=report.concepts.hidden,
        cards=cards,
        verified=verified,
        tested={concept.id: concept for concept in verified.concepts} if verified else {},
        carded={concept.id: concept for concept in cards},
        patches=base64.b64encode(report.patches).decode(),
        row_characters=ROW_CHARACTERS,
        line=line,
    )


_MOST_POINTS = 100


class Line(NamedTuple):
    points: list[tuple[float, float]]  # In a square of side 100, from the top left.
    low: float
    high: float


def line(values: Sequence[float], limits: tuple[float, float] | None = None) -> Line:
    """Places a line chart's points, which the template draws as SVG."""
    low, high = limits or (min(values), max(values))
    kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)
    across = kept / max(len(values) - 1, 1)
    down = (high - np.asarray(values)[kept]) / (high - low) if high > low else kept * 0 + 0.5
    points = zip((100 * across).round(1).tolist(), (100 * down).round(1).tolist(), strict=True)
    return Line(list(points), low, high)


_TILE, _GAP = 72, 6  # In pixels.


def patches_png(patches: UInt8[np.ndarray, "K n h w 3"], labels: Sequence[str]) -> bytes:
    """One row of patches for each concept, after its label."""
    from PIL import Image, ImageDraw, ImageFont

    rows, columns = patches.shape[:2]
    font, pitch = ImageFont.load_default(14), _TILE + _GAP
    margin = 2 * _GAP + int(max(map(font.getlength, labels), default=0))
    sheet = Image.new("RGB", (margin + columns * pitch, _GAP + rows * pitch), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (label, tiles) in enumerate(zip(labels, patches, strict=True)):
        top = _GAP + row * pitch
        pen.text((_GAP, top + _TILE // 2), label, fill="black", font=font, anchor="lm")
        for column, tile in enumerate(tiles):
            enlarged = Image.fromarray(tile).resize((_TILE, _TILE), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (margin + column * pitch, top))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()
