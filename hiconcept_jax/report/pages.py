"""Turns a template, its styles and its script into one page that can request nothing."""

import base64
import dataclasses
import functools
import hashlib
import importlib.metadata
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hiconcept_jax.report import waterfall
from hiconcept_jax.report.audit_wording import CONCEPT_STATUSES, leading_concepts, span
from hiconcept_jax.report.differences import changes
from hiconcept_jax.text.excerpts import clip, rate, readable
from hiconcept_jax.trials.standards import STANDARDS

_TEMPLATES = Path(__file__).with_name("templates")


@dataclasses.dataclass(frozen=True)
class Commands:
    """The commands that a page prints."""

    repeat: str = ""
    audit: str = ""  # Of a run: the audit of its model and data.
    mend: Mapping[str, str] = dataclasses.field(default_factory=dict)  # By the finding's id.
    purpose: str = ""  # What those do, to start a sentence with.


def render_page(page: str, shared: Sequence[str] = (), /, **values: Any) -> bytes:
    """Renders templates/`page`.html with `page`.css, `page`.js and the shared files inlined."""
    names = [
        n for n in ("base.css", *shared, f"{page}.css", f"{page}.js") if (_TEMPLATES / n).exists()
    ]
    style, script = ("".join(_read(n) for n in names if n.endswith(end)) for end in (".css", ".js"))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template(f"{page}.html")
    html = template.render(style=Markup(style), script=Markup(script), policy=policy, **values)
    return html.encode(errors="replace")


def render_fragment(name: str, **values: Any) -> str:
    """Renders a template that brings its own styles, and so can stand in a notebook."""
    return _environment().get_template(name).render(values)


def _shift_axis(concepts: Sequence[Any]) -> Callable[[float], float]:
    """Returns the place, from 0 to 100, of a shift in a picture of all those concepts'."""
    shifts = [0, *(x for c in concepts if c.shift is not None for x in (c.shift, c.control_shift))]
    low, span = min(shifts), 1.25 * (max(shifts) - min(shifts)) or 1
    return lambda shift: round(100 * min(max((shift - low) / span, 0), 1), 1)


def _name(text: str, length: int = 48) -> Markup:
    """Lets a class's name break after an underscore, and so never inside a word."""
    return Markup("_<wbr>").join(clip(text, length).split("_"))


def _cell(label: str | None, predicted: str) -> str:
    """Names a cell of the confusion matrix, in a few characters."""
    return f"{zlib.crc32(ascii((label, predicted)).encode()):x}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "clip": clip,
        "readable": readable,
        "percent": rate,
        "name": _name,
        "number": "{:,.0f}".format,
        "decimal": "{:.3f}".format,
    }
    environment.globals |= {"shaded": waterfall.shaded, "steps": waterfall.steps}
    environment.globals |= {"statuses": CONCEPT_STATUSES, "leading_concepts": leading_concepts}
    environment.globals["fewest_texts"] = STANDARDS.fewest_texts
    environment.globals |= {"shift_axis": _shift_axis, "third_class": waterfall.third_class}
    environment.globals |= {"rate": rate, "span": span, "changes": changes, "cell": _cell}
    environment.globals["version"] = importlib.metadata.version("hiconcept-jax")
    return environment


def _read(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def framed(page: bytes) -> str:
    """Wraps a whole page for a notebook, so that neither's styles reach the other."""
    # In a frame without an address, a link to a section would load the notebook's own.
    content = page.decode().replace('href="#', 'href="about:srcdoc#')
    return (
        '<iframe title="Report" sandbox="allow-scripts" style="width: 100%; height: 48rem; '
        f'border: 0" srcdoc="{escape(content)}"></iframe>'
    )
