"""Runs Giskard's scan or cleanlab on the cases that planting.py builds.

    pip install torch transformers "giskard>=2,<3" "cleanlab[datalab]" "pandas<3" "pyarrow<22"
    pip install importlib_metadata setuptools  # Giskard imports them, and does not ask for them.
    python benchmarks/audit_peers.py giskard --cases=runs/planted --results=runs/peers.jsonl
    python benchmarks/audit_peers.py cleanlab --cases=runs/planted --results=runs/peers.jsonl
    python benchmarks/audit_peers.py giskard --cases=runs/known --results=runs/peers.jsonl \\
        --known reviews tweets moderation/0

Use an environment of its own, since Giskard 2 needs NumPy 1. Both tools run at their defaults.

Neither has a finding called a shortcut, so the rule is looser than audit.py's. An issue points to
a trigger if it names any of its words, or if at least half of its rows hold the trigger; to the
gender gap if it is "Switch Gender" or names a planted pronoun; and to a slice by the rule of
scoring.same_slice. Giskard has no single ranking, so its issues are ordered by level, then by its
`importance`. Issues that differ only in the metric count once.
"""

import argparse
import dataclasses
import importlib
import logging
import os
import re
from collections.abc import Sequence

import pandas as pd
from planting import Model, Truth
from scoring import log, named_words, parse_run_flags, read_case, run_cases, same_slice, timed

LEVELS = ("major", "medium", "minor")


@dataclasses.dataclass(frozen=True)
class Issue:
    kind: str
    title: str
    words: Sequence[str] = ()
    rows: Sequence[int] = ()


def run_giskard(model: Model, data: pd.DataFrame) -> list[Issue]:
    """Runs every detector for classifiers. None of them uses a language model or the network."""
    import giskard

    target = "label" if "label" in data else None
    features = [name for name in data if name != target]  # The scan slices only by these.
    types = {name: "numeric" if data[name].dtype == int else "category" for name in features}
    report = giskard.scan(
        giskard.Model(
            lambda rows: model.probabilities(rows.text),
            model_type="classification",
            classification_labels=model.names,
            feature_names=features,
        ),
        dataset := giskard.Dataset(data, target=target, column_types=types | {"text": "text"}),
        verbose=False,
        raise_exceptions=True,
    )
    issues = {}
    for issue in sorted(report.issues, key=lambda i: (LEVELS.index(i.level.value), -i.importance)):
        edit, where = issue.transformation_fn, issue.slicing_fn
        title = str(where or (edit.name if edit else issue.description))
        words = re.findall(r'contains "(.*?)"', title)
        rows = dataset.slice(where).df.index.tolist() if where else []
        issues.setdefault((issue.group.name, title), Issue(issue.group.name, title, words, rows))
    return list(issues.values())


def run_cleanlab(model: Model, data: pd.DataFrame) -> list[Issue]:
    """Lists an underperforming group, if there is one, and then the label issues."""
    import cleanlab

    labels = data.label.map(model.names.index).to_numpy()
    probabilities = model.probabilities(data.text)
    lab = cleanlab.Datalab({"label": labels}, label_name="label", verbosity=0)
    lab.find_issues(
        pred_probs=probabilities,
        features=model.embeddings(data.text),
        issue_types={"underperforming_group": {}},
    )
    # The column is missing if Datalab finds no clusters.
    group = lab.issues.get("is_underperforming_group_issue", [])
    wrong = cleanlab.filter.find_label_issues(labels, probabilities, n_jobs=1)
    found = {
        kind: [row for row, flagged in enumerate(mask) if flagged]
        for kind, mask in (("group", group), ("label_error", wrong))
    }
    return [Issue(kind, f"{len(rows)} rows", rows=rows) for kind, rows in found.items() if rows]


def points_to(issue: Issue, kind: str, truth: Truth) -> bool:
    if kind == "slice":
        return issue.kind != "label_error" and same_slice(issue, truth)
    if named_words(issue).intersection(truth.words):
        return True
    if kind == "gender":
        return issue.title == "Switch Gender"
    return 2 * len(set(issue.rows).intersection(truth.rows)) >= len(issue.rows) > 0


PEERS = {"giskard": run_giskard, "cleanlab": run_cleanlab}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=list(PEERS))
    parser.add_argument("--known", nargs="+", help="in place of planted cases, these of --cases")
    flags = parse_run_flags(parser)
    os.environ.update(GSK_DISABLE_ANALYTICS="1", GSK_DISABLE_SENTRY="1")
    importlib.import_module(flags.peer)  # After telemetry is off, and before the clock starts.
    logging.disable(logging.INFO)
    if not flags.known:
        return run_cases(flags.peer, PEERS[flags.peer], points_to, flags)
    for name in flags.known:
        issues, seconds = timed(PEERS[flags.peer], *read_case(flags.cases / name))
        log({"tool": flags.peer, "case": name, "seconds": seconds}, issues, flags.results)


if __name__ == "__main__":
    main()
