"""What `verify` found, in the terminal."""

from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from hiconcept_jax.report import run_page
from hiconcept_jax.report.terminal import console
from hiconcept_jax.storage import files

_SHORTCUTS_SHOWN = 10


def print_verification(run: Path) -> None:
    found, screen = files.read_json(run / run_page.VERIFICATION), console()
    keywords = {c["id"]: c["keywords"] for c in files.read_json(run / "concepts.json")["concepts"]}
    table = _table("Concept", "Words", "Taken out", "Put in", "Recurs", "Verdict")
    for tested in (*found["concepts"], *found["word_lists"]):
        words = tested.get("words") or keywords[tested["id"]]
        recurs = tested.get("recurs")
        table.add_row(
            str(tested.get("id", "yours")),
            Text(", ".join(words[:4])),
            _effect(tested["removal"]),
            _effect(tested["insertion"]),
            "-" if recurs is None else f"{recurs:.0%}",
            tested["verdict"],
        )
    screen.print(table)
    screen.print("Each effect is the mean change in probability; control words are in brackets.")
    if found["agreement"] is not None:
        screen.print(
            f"Predicted and real effects agree with r = {found['agreement']:.2f} in log-odds "
            f"({found['agreement_in_probability'] or 0:.2f} in probability), over "
            f"{found['agreement_cases']} edits of {found['texts']} texts."
        )
    if found["times_control"] is not None:
        screen.print(
            f"The leading concepts' words do {found['times_control']:.1f} times what controls do."
        )
    if (pairs := found["pairs"]) and pairs["agreement"] is not None:
        carriers = ", ".join(f"{c['id']} ({c['share']:.0%})" for c in pairs["carriers"][:3])
        screen.print(
            f"On {pairs['pairs']} pairs, the change in concepts predicts the change in output with "
            f"r = {pairs['agreement']:.2f}. Concepts {carriers} carry most of it."
        )
    if found["shortcuts"]:
        table = _table("Inserting", "Flips to", "Flips", "Controls", "In training texts")
        for shortcut in found["shortcuts"][:_SHORTCUTS_SHOWN]:
            low, high = shortcut["flip_interval"]
            table.add_row(
                Text(shortcut["word"]),
                Text(shortcut["label"]),
                f"{shortcut['flip_rate']:.0%} ({low:.0%} to {high:.0%})",
                f"{shortcut['control_rate']:.0%}",
                f"{shortcut['share_of_texts']:.1%}",
            )
        screen.print(table)
        screen.print("Ranked by flips times rarity: a rare word with such power is most suspect.")
    elif found["settings"]["candidates"]:
        screen.print("No word that was tried flips far more predictions than controls do.")
    screen.print(f"Saved in {run / run_page.VERIFICATION}, and in the report.", soft_wrap=True)


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)


def _effect(test: dict[str, Any]) -> str:
    return f"{test['effect']:.3f} ({test['control']:.3f})" if test["texts"] else "-"
