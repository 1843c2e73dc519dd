"""Reads the answer files that participants return, and scores each condition."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.core.errors import UserError, require
from hiconcept_jax.data.readers.unpacking import explaining_damage
from hiconcept_jax.evidence.simulation import Answer, condition_of, score_condition
from hiconcept_jax.pipeline.study_building import KEY
from hiconcept_jax.storage import files

RESULTS = "study_results.json"


def score_study(folder: Path, sources: Sequence[Path]) -> Path:
    require((folder / KEY).is_file(), f"{folder} holds no study. Build one with --conditions.")
    key = files.read_json(folder / KEY)
    sheets: dict[int, list[Answer]] = {}
    for path in _answer_files(sources):
        if sheet := _read_sheet(path, key):
            # One person may download twice; the earlier file is then the start of the later.
            participant = sheet[0].participant
            shorter, longer = sorted([sheet, sheets.get(participant, [])], key=len)
            require(
                longer[: len(shorter)] == shorter,
                f"{path} and another file hold different answers of participant {participant}. "
                "Give each person a number of their own, and leave one of the files out.",
            )
            sheets[participant] = longer
    require(sheets, "--answers holds no answers. Give the files that the page downloads.")
    answers = [answer for sheet in sheets.values() for answer in sheet]
    predicted = [item["predicted"] for item in key["items"]]
    results = {
        "participants": len(sheets),
        "unfinished": sorted(p for p, sheet in sheets.items() if len(sheet) < len(predicted)),
        "conditions": [
            {"name": name, **score_condition([a for a in answers if a.condition == i], predicted)}
            for i, name in enumerate(key["conditions"])
        ],
    }
    files.write_json(folder / RESULTS, results)
    return folder / RESULTS


def _answer_files(sources: Sequence[Path]) -> list[Path]:
    found = []
    for source in sources:
        require(source.exists(), f"{source} does not exist. Check --answers.")
        # macOS leaves a hidden "._" twin of each file on shared drives and in zip archives.
        inside = sorted(p for p in source.glob("[!.]*.json") if p.name not in (KEY, RESULTS))
        found += inside if source.is_dir() else [source]
    return found


def _read_sheet(path: Path, key: dict[str, Any]) -> list[Answer]:
    with explaining_damage(path):
        document = files.read_json(path)
    require(document.get("study") == key["id"], f"{path} does not answer this study. Leave it out.")
    try:
        sheet = [Answer(document["participant"], **answer) for answer in document["answers"]]
        valid = len({a.item for a in sheet}) == len(sheet) and all(_valid(a, key) for a in sheet)
    except (KeyError, TypeError):
        valid = False
    if not valid:
        raise UserError(f"{path} holds answers that the page cannot have written. Leave it out.")
    return sheet


def _valid(answer: Answer, key: dict[str, Any]) -> bool:
    return (
        all(isinstance(n, int) for n in (answer.item, answer.choice))
        and answer.item in range(len(key["items"]))
        and answer.condition
        == condition_of(answer.participant, answer.item, len(key["conditions"]))
        and answer.choice in range(len(key["options"]))
        and answer.confidence in range(1, 6)
        and 0 <= answer.seconds < float("inf")
    )
