"""`report.html`, from a run's saved files alone."""

import base64
from pathlib import Path

from hiconcept_jax.report import charts
from hiconcept_jax.report.pages import render_page
from hiconcept_jax.storage import files

PAGE, CONTENT, VERIFICATION = "report.html", "report.json", "verify.json"

# With the templates' clipping of names and words, these keep any page under 5 MB.
MOST_CARDS = 40
MOST_CLASSES = 12
MOST_ROWS = 600
ROW_CHARACTERS = 600


def write_report(run: Path) -> Path:
    found, patches = files.read_json(run / "concepts.json"), run / "patches.png"
    cards = found["concepts"][:MOST_CARDS]
    verified = files.read_json(run / VERIFICATION) if (run / VERIFICATION).exists() else None
    page = render_page(
        "report",
        run=files.read_json(run / "settings.json"),
        metrics=files.read_json(run / "metrics.json"),
        phases=files.read_json(run / "losses.json")["phases"],
        content=files.read_json(run / CONTENT),
        live=found["concepts"],
        hidden=found["hidden"],
        cards=cards,
        verified=verified,
        tested={concept["id"]: concept for concept in verified["concepts"]} if verified else {},
        carded={concept["id"]: concept for concept in cards},
        patches=base64.b64encode(patches.read_bytes()).decode() if patches.exists() else "",
        row_characters=ROW_CHARACTERS,
        line=charts.line,
    )
    files.write_bytes(run / PAGE, page)
    return run / PAGE
