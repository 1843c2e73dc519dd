"""A comparison's plots. Methods differ in marker as well as in colour."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hiconcept_jax.report.comparison_tables import HEADINGS, CellResult, Group, groups_of

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_OKABE_ITO = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_COLOURS = (*_OKABE_ITO, "#888888", "#5D3A9B", "#7A4B00")  # For more methods than that has colours.
_MARKERS = "osD^vPX*<>h"
_SWEPT = (
    "recovering_accuracy",
    "explained_variance",
    "cace",
    "erasure",
    "delta_accuracy",
    "c_npmi",
)
# Each curve's file, and its axes.
_CURVES = {
    "insertion": ("Concepts inserted", "Recovering accuracy"),
    "aopc_curve": ("Top words deleted (%)", "AOPC"),
    "log_odds_curve": ("Top words padded (%)", "Log-odds"),
}

Styles = dict[str, dict[str, Any]]


def comparison_plots(results: Sequence[CellResult], sweep: str) -> dict[str, bytes]:
    groups = groups_of(results)
    methods = dict.fromkeys(group.method for group in groups)
    styles = {method: _style(method, number) for number, method in enumerate(methods)}
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figures = {
            name: _curves(having, name, styles)
            for name in _CURVES
            if (having := [group for group in groups if group.values(name)])
        }
        if scored := [group for group in groups if group.values("cace")]:
            figures["frontier"] = _frontier(scored, styles)
            if sweep:
                figures["sweep"] = _sweep(scored, sweep, styles)
        return {f"{name}.png": _png(figure) for name, figure in figures.items()}


def _style(method: str, number: int) -> dict[str, Any]:
    repeats, colour = divmod(number, len(_COLOURS))
    look = {"color": _COLOURS[colour], "marker": _MARKERS[number % len(_MARKERS)]}
    again = {"linestyle": "--", "markerfacecolor": "white"} if repeats else {}
    return look | again | {"markersize": 5, "label": method}


def _curves(groups: list[Group], name: str, styles: Styles) -> Figure:
    cases = list(dict.fromkeys(group.case for group in groups))
    figure, panels = _panels(len(cases))
    for group in groups:
        curves, panel = np.array(group.values(name)), panels[cases.index(group.case)]
        steps = getattr(group.metrics[0], f"{name}_at", None) or np.arange(1, curves.shape[1] + 1)
        style = styles[group.method]
        panel.plot(steps, curves.mean(axis=0), markevery=max(1, len(steps) // 10), **style)
        low, high = curves.min(axis=0), curves.max(axis=0)
        panel.fill_between(steps, low, high, color=style["color"], alpha=0.1, linewidth=0)
        panel.set(title=group.case, xlabel=_CURVES[name][0], ylabel=_CURVES[name][1])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _frontier(groups: list[Group], styles: Styles) -> Figure:
    """Impact against faithfulness. A line joins the values of a sweep."""
    figure, panels = _panels(2)
    for panel, name in zip(panels, ("recovering_accuracy", "explained_variance"), strict=True):
        for line in _lines(groups):
            points = [(g.summary(name)[0], g.summary("cace")[0]) for g in line]
            panel.plot(*zip(*points, strict=True), **styles[line[0].method])
            for group, point in zip(line, points, strict=True):
                panel.annotate(group.swept, point, xytext=(4, 4), textcoords="offset points")
        panel.set(xlabel=HEADINGS[name], ylabel=HEADINGS["cace"])
    return figure


def _sweep(groups: list[Group], key: str, styles: Styles) -> Figure:
    names = [name for name in _SWEPT if all(group.values(name) for group in groups)]
    figure, panels = _panels(len(names))
    for panel, name in zip(panels, names, strict=True):
        for line in _lines(groups):
            means, spreads = zip(*(group.summary(name) for group in line), strict=True)
            errors = [spread or 0 for spread in spreads]
            panel.errorbar([g.swept for g in line], means, errors, **styles[line[0].method])
        panel.set(xlabel=key, ylabel=HEADINGS[name])
    return figure


def _lines(groups: list[Group]) -> Iterator[list[Group]]:
    """The groups that differ only in the swept value, which ends a case's name."""
    lines: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        lines.setdefault((group.case.removesuffix(group.swept), group.method), []).append(group)
    return iter(lines.values())


def _panels(count: int) -> tuple[Figure, list[Any]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(3.6 * columns + 1.5, 2.9 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def _png(figure: Figure) -> bytes:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside right upper", frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
