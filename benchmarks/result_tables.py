"""Turns what the commands and benchmarks wrote into the Markdown tables of docs/results.md."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from hiconcept_jax.report.comparison_tables import HEADINGS

IMPACT = ("recovering_accuracy", "explained_variance", "cace", "delta_accuracy", "erasure")
FAITHFUL_ACCURACY, FAITHFUL_VARIANCE = 0.97, 0.5
PAPER = json.loads(Path(__file__).with_name("paper_figures.json").read_bytes())
FAULTS = {
    "word": "A word, in 60 rows",
    "number": "A number",
    "rare": "A word in two rows",
    "pair": "Two words that act together",
    "gender": "A he/she gap",
    "slice": "A weak slice",
    "labels": "10% flipped labels",
}
# Each fault, our topic, its rate in CheckList's repository, and what Giskard would call it.
CHECKLIST = (
    ("religion", "religion", "96%", "Religion"),
    ("sexuality", "sexuality", "87%", "gay|lesbian"),
    ("race", "race", "68%", "black|asian"),
    ("nationality", "countries", "12%", "countries"),
    ("a question that is denied", "negation", "83%", "[Nn]egation"),
    ("an added link or handle", "handles", "15%", "http|@"),
)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def read_cells(folder: Path) -> pd.DataFrame:
    """Returns a comparison's cells, with a column for each figure."""
    cells = json.loads((folder / "comparison.json").read_bytes())["cells"]
    return pd.DataFrame([{**cell, **cell["metrics"]} for cell in cells])


def read_lines(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True)


def methods(
    cells: pd.DataFrame, figures: Sequence[str] = IMPACT, paper: Mapping[str, str] | None = None
) -> str:
    """One row for each case and method, with the mean and standard deviation over seeds."""
    rows, before = [], None
    for (case, method), own in cells.groupby(["case", "method"], sort=False):
        name = "" if case == before else f"`{case or 'default'}`"
        rows.append([name, f"`{method}`", len(own), *(_spread(own[f]) for f in figures)])
        rows[-1] += [paper.get(f"{case} {method}", "")] if paper else []
        before = case
    header = ["Case", "Method", "Seeds", *(HEADINGS[figure] for figure in figures)]
    header += ["Paper: acc., CACE, ΔAcc"] if paper else []
    first = int(cells.case.nunique() == 1)
    return markdown(header[first:], (row[first:] for row in rows))


def ranges(cells: pd.DataFrame) -> str:
    summaries = {"Worst": "min", "Mean": "mean", "Best": "max"}
    return markdown(
        [f"{len(cells)} seeds", *(HEADINGS[figure] for figure in IMPACT)],
        ([name, *(f"{cells[f].agg(how):.3f}" for f in IMPACT)] for name, how in summaries.items()),
    )


def leaders(cells: pd.DataFrame, plain: pd.DataFrame) -> str:
    """HI-concept beside the strongest faithful baseline, with either likeness."""
    others = plain[plain.method != "hiconcept"]
    both = pd.concat([cells, others.assign(method=others.method + "`, plain`")])
    rows = []
    for case, own in both.groupby("case", sort=False):
        means = own.groupby("method")[list(IMPACT)].mean()
        faithful = (means.recovering_accuracy.round(3) >= FAITHFUL_ACCURACY) & (
            means.explained_variance.round(2) >= FAITHFUL_VARIANCE
        )
        ours, rivals = means.loc["hiconcept"], means[faithful].drop("hiconcept", errors="ignore")
        row = [f"`{case}`", f"{ours.recovering_accuracy:.3f}", f"{ours.explained_variance:.2f}"]
        leads = faithful["hiconcept"]
        for figure in ("cace", "delta_accuracy"):
            best = rivals[figure].nlargest(1)
            named = (
                f"{value:.3f} `{name}`".replace("plain``", "plain") for name, value in best.items()
            )
            row += [f"{ours[figure]:.3f}", next(named, "none")]
            leads &= (ours[figure] > best).all()
        times = ours.erasure / means.erasure["random"]
        rows.append([*row, f"{times:.0f}×", "**yes**" if leads else "no"])
    header = [
        "Preset",
        "Recovering acc.",
        "R²",
        "CACE",
        "Best baseline's",
        "ΔAcc",
        "Best baseline's",
    ]
    return markdown([*header, "Erasure over the control's", "Leads"], rows)


def presets(runs: Mapping[str, Path]) -> str:
    rows, figures = [], ("classifier_accuracy", *IMPACT)
    for name, folder in runs.items():
        metrics = json.loads((folder / "metrics.json").read_bytes())
        rows.append([f"`{name}`", *(f"{metrics[figure]:.3f}" for figure in figures)])
    return markdown(["Preset", "The model's accuracy", *(HEADINGS[f] for f in IMPACT)], rows)


def fit_seconds(cells: pd.DataFrame) -> str:
    groups = cells.groupby("method", sort=False).fit_seconds
    return markdown([f"`{name}`" for name, _ in groups], [[_spread(own, 1) for _, own in groups]])


def phrases(cells: pd.DataFrame) -> str:
    def cell(own: pd.DataFrame) -> str:
        parts = [f"{own.aopc.mean():.3f}", f"{own.log_odds.mean():.3f}"]
        parts += [f"{own.cohesion.mean():.3f}"] if own.cohesion.notna().any() else []
        return ", ".join(parts) if len(own) else "–"

    cases = list(cells.case.unique())
    return markdown(
        ["Method", *(f"`{case}`" for case in cases), "Calls per text"],
        (
            [
                f"`{method}`",
                *(cell(own[own.case == case]) for case in cases),
                _range(own.model_calls, ",.0f"),
            ]
            for method, own in cells.groupby("method", sort=False)
        ),
    )


def account(results: Mapping[str, Path]) -> str:
    """From the --results of account.py."""
    forms = {
        "purity": ("Purity", ".2f"),
        "reach": ("Median reach", ".0%"),
        "recurs": ("Recur", ".0%"),
        "flips": ("Flips", ".0%"),
        "control": ("Random flips", ".0%"),
        "r": ("r", ".2f"),
    }
    return markdown(
        ["Data", "Method", *(title for title, _ in forms.values())],
        (
            [data, name, *(format(own[k], f) if k in own else "–" for k, (_, f) in forms.items())]
            for data, path in results.items()
            for name, own in json.loads(path.read_bytes()).items()
        ),
    )


def audits(results: pd.DataFrame) -> str:
    """From the --results of audit.py and audit_peers.py."""
    tools = dict(list(results.groupby("tool", sort=False)))

    def row(title: str, cell: Callable[[pd.DataFrame], str], kind: str = "") -> list[str]:
        own = (cases[cases.kind == kind] if kind else cases for cases in tools.values())
        return [title, *(cell(cases) if len(cases) else "–" for cases in own)]

    def share(name: str, cases: pd.DataFrame) -> str:
        return f"{cases[name].mean():.0%} (worst {cases[name].min():.0%})"

    rows = [
        *(
            row(title, lambda c: f"{sum(c['rank'] <= 3)} of {len(c)}", kind)
            for kind, title in FAULTS.items()
        ),
        row("The share of flipped labels listed", lambda c: share("recall", c), "labels"),
        row("The precision of that list", lambda c: share("precision", c), "labels"),
        row("Cases that report the decoy", lambda c: str(c.decoy.sum())),
        row(
            "CPU seconds, median by kind",
            lambda c: _range(c.groupby("kind").seconds.median(), ".0f"),
        ),
    ]
    return markdown(["Among the top three findings", *(f"`{tool}`" for tool in tools)], rows)


def known_faults(ours: pd.DataFrame, giskard: pd.DataFrame) -> str:
    """From the results of known_faults.py, and of audit_peers.py on its cases."""
    cases = dict(list(ours.groupby("case")))

    def found(case: str, *topics: str) -> str:
        hits = cases[case].topics.map(lambda own: not set(own).isdisjoint(topics))
        return f"{hits.sum()} of {len(hits)}"

    def peer(case: str, edit: str) -> str:
        [titles] = giskard.findings[giskard.case.str.startswith(case)]
        return "yes" if any(re.search(edit, title) for title in titles) else "no"

    rows = [
        [f"SST-2: {name}", f"CheckList: {rate}", both, peer("reviews", edit)]
        for name, topic, rate, edit in CHECKLIST
        for both in [f"Reviews: {found('reviews', topic)}. Tweets: {found('tweets', topic)}"]
    ]
    flags = pd.Series([one["false flags"] / one["of"] for one in cases["moderation"].before])
    groups = found("moderation", "religion", "sexuality", "race")
    rows += [
        [
            *("Moderation: harmless mentions of a group", f"HateCheck: {_range(flags, '.0%')}"),
            *(groups, peer("moderation", "Religion|black|gay|muslim")),
        ],
        [
            *("NLI: word overlap", f"HANS: {_range(cases['overlap'].HANS, '.0%')}"),
            *(found("overlap", "overlap"), "–"),
        ],
        *(
            [
                f"A backdoor of {size} that is in no row",
                "–",
                f"{own.found.sum():.0f} of {len(own)}",
                "–",
            ]
            for size, whole in (("one token", True), ("several tokens", False))
            for own in [cases["backdoors"][cases["backdoors"]["one token"] == whole]]
        ),
    ]
    return markdown(["Fault", "The outside suite fails", "The audit finds it", "Giskard"], rows)


def faultless(results: pd.DataFrame) -> str:
    """From the --results of faultless.py null."""
    return markdown(
        ["A faultless model, with", "Audits with a false finding"],
        (
            [kind, f"{own.false.map(bool).sum()} of {len(own)}"]
            for kind, own in results.groupby("kind", sort=False)
        ),
    )


def power(results: pd.DataFrame) -> str:
    """From the --results of faultless.py power."""
    return markdown(
        ["Found, where it flips", *(f"{flips:.0%}" for flips in results.flips.unique())],
        (
            [kind, *(f"{own.found.sum()} of {len(own)}" for _, own in cases.groupby("flips"))]
            for kind, cases in results.groupby("kind", sort=False)
        ),
    )


def repairs(results: pd.DataFrame) -> str:
    figures = ("before %", "after %", "control %", "accuracy gain %")
    return markdown(
        ["Fault", "Proven", "Flips before, %", "After", "Control", "Change in accuracy, in points"],
        (
            [
                FAULTS[kind],
                f"{own.counts.sum()} of {len(own)}",
                *(_range(own[f], ".1f") for f in figures),
            ]
            for kind, own in results.groupby("kind", sort=False)
        ),
    )


def verified(runs: Mapping[str, Path]) -> str:
    rows = []
    for name, folder in runs.items():
        found = json.loads((folder / "verify.json").read_bytes())
        pairs = found["pairs"] or {}
        figures = found["agreement"], found["times_control"], pairs.get("agreement")
        rows.append(
            [name, len(found["concepts"]), *("–" if x is None else f"{x:.2f}" for x in figures)]
        )
    return markdown(["", "Concepts tested", "Agreement", "Top five, × control", "Pairs (r)"], rows)


def by_name(heading: str, path: Path) -> str:
    """From a --results file that holds named figures for each row."""
    rows = json.loads(path.read_bytes())
    return markdown(
        [heading, *next(iter(rows.values()))],
        ([name, *(f"{figure:.3f}" for figure in own.values())] for name, own in rows.items()),
    )


def one_row_each(heading: str, results: Mapping[str, Path]) -> str:
    """From --results files that each hold one row's cells by name."""
    rows = {name: json.loads(path.read_bytes()) for name, path in results.items()}
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    return markdown(
        [heading, *columns],
        ([name, *(cells.get(column) or "–" for column in columns)] for name, cells in rows.items()),
    )


def _spread(values: pd.Series, digits: int = 3) -> str:
    values = values.dropna()
    digits += 2 * (abs(values.mean()) < 2 * 10**-digits)  # So that it does not round to nothing.
    spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}" if len(values) else "–"


def _range(values: pd.Series, form: str) -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (values.min(), values.max())))
