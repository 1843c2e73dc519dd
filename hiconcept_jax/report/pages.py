"""Turns a template, its styles and its script into one page that can request nothing."""

import base64
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hiconcept_jax.report import waterfall
from hiconcept_jax.report.audit_wording import CONCEPT_STATUSES, leading_concepts
from hiconcept_jax.text.excerpts import clip, readable

_TEMPLATES = Path(__file__).with_name("templates")


def render_page(page: str, shared: Sequence[str] = (), /, **values: Any) -> bytes:
    """Renders templates/`page`.html with `page`.css, `page`.js and the shared files inlined."""
    names = ("base.css", *shared, f"{page}.css", f"{page}.js")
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


def _percent(share: float) -> str:
    """Never rounds to "all" or to "none"."""
    if 0.9995 <= share < 1 or 0 < share < 0.0005:
        return ">99.9%" if share > 0.5 else "<0.1%"
    return f"{share:.1%}".replace(".0%", "%")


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
        "percent": _percent,
        "number": "{:,.0f}".format,
        "decimal": "{:.3f}".format,
    }
    environment.globals |= {"shaded": waterfall.shaded, "steps": waterfall.steps}
    environment.globals |= {"statuses": CONCEPT_STATUSES, "leading_concepts": leading_concepts}
    environment.globals["shift_axis"] = _shift_axis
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
