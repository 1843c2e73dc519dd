"""`study`: builds a page for participants and a private key, and scores their answers."""

import dataclasses
import json
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiconcept_jax.app import folders
from hiconcept_jax.app.directory import require_finished, saved_settings
from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.data.readers.decoding import TextFile
from hiconcept_jax.data.readers.unpacking import DAMAGE, explaining_damage, open_bytes
from hiconcept_jax.experiments.simulation import (
    Answer,
    Item,
    StudyKey,
    StudyResults,
    balanced_sample,
    score_study,
)
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.report.pages import render_page
from hiconcept_jax.text.excerpts import Segment, clip, readable, segments
from hiconcept_jax.text.words import split_words

PAGE, KEY, RESULTS = "study.html", "study.json", "study_results.json"
_MOST_OPTIONS = 30


def build_study(conditions: Sequence[Path], folder: Path, count: int, seed: int) -> Path:
    require(conditions, "--conditions names no run directory and no file.")
    require(len(set(conditions)) == len(conditions), "--conditions names one condition twice.")
    explained = {c: read_highlights(c) for c in conditions if not c.is_dir()}
    if explained:
        first, *others = explained.values()
        pool = {t: e.predicted for t, e in first.items() if all(t in other for other in others)}
    else:
        pool = held_out_predictions(conditions[0])
    options = sorted(set(pool.values()))
    require(
        2 <= len(options) <= _MOST_OPTIONS,
        f"The conditions share {len(pool)} texts, with {len(options)} different predictions; a "
        f"study needs 2 to {_MOST_OPTIONS}. Explain the same file of texts under each condition.",
    )
    texts = balanced_sample(pool, count, random.Random(seed))
    for condition in conditions:
        if condition not in explained:
            explained[condition] = explain_with_run(condition, texts)
        for text in texts:
            require(
                explained[condition][text].predicted == pool[text],
                f"The conditions disagree on the prediction for {clip(text)!r}: {pool[text]!r}, "
                f"but {explained[condition][text].predicted!r} in {condition}. They must all "
                "explain the same classifier.",
            )

    def views(text: str) -> list[dict[str, Any]]:
        assisted = [explained[condition][text] for condition in conditions]
        plain: dict[str, Any] = {"segments": [(readable(text), 0)], "keywords": []}
        return [plain, *({"segments": e.segments, "keywords": e.keywords} for e in assisted)]

    questions = [views(text) for text in texts]
    study_id = files.digest(options, questions)[:16]
    items = [Item(text, options.index(pool[text])) for text in texts]
    key = StudyKey(study_id, ["plain", *map(str, conditions)], options, items)
    page = render_page("study", study={"id": study_id, "options": options, "questions": questions})

    def require_same(path: Path) -> None:
        require(
            files.read_json(path).get("id") == study_id,
            f"{folder} holds a different study, whose answers need its key. Choose another "
            "--workdir.",
        )

    with folders.claim(folder, folders.Owner(KEY, key, require_same, [PAGE])):
        folders.publish(folder, {KEY: files.json_bytes(key), PAGE: page})
    return folder / PAGE


def score_answers(folder: Path, sources: Sequence[Path]) -> StudyResults:
    """Reads the files that participants returned, and saves each condition's scores."""
    require((folder / KEY).is_file(), f"{folder} holds no study. Build one with --conditions.")
    key = files.read_record(folder / KEY, StudyKey)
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
    results = score_study(key, sheets)
    with folders.held(folder):
        folders.publish(folder, {RESULTS: files.json_bytes(results)})
    return results


def _answer_files(sources: Sequence[Path]) -> list[Path]:
    found = []
    for source in sources:
        require(source.exists(), f"{source} does not exist. Check --answers.")
        # macOS leaves a hidden "._" twin of each file on shared drives and in zip archives.
        inside = sorted(p for p in source.glob("[!.]*.json") if p.name not in (KEY, RESULTS))
        found += inside if source.is_dir() else [source]
    return found


def _read_sheet(path: Path, key: StudyKey) -> list[Answer]:
    with explaining_damage(path):
        document = files.read_json(path)
    require(document.get("study") == key.id, f"{path} does not answer this study. Leave it out.")
    try:
        sheet = [Answer(document["participant"], **answer) for answer in document["answers"]]
        valid = len({a.item for a in sheet}) == len(sheet) and all(map(key.allows, sheet))
    except (KeyError, TypeError):
        valid = False
    if not valid:
        raise UserError(f"{path} holds answers that the page cannot have written. Leave it out.")
    return sheet


_CONCEPTS_SHOWN, _KEYWORDS_SHOWN = 2, 6


class Explained(NamedTuple):
    predicted: str
    segments: list[Segment]
    keywords: list[str]  # One line for each concept. Never its name or class, which would tell.


def read_highlights(path: Path) -> dict[str, Explained]:
    """Reads JSON Lines as `explain --json` prints them, by text."""
    require(path.is_file(), f"{path} is neither a run directory nor a file of highlights.")
    found = {}
    with explaining_damage(path), open_bytes(path) as (file, _):
        for number, line in enumerate(TextFile(file, str(path)).lines(), 1):
            try:
                if line.strip():
                    record = json.loads(line)
                    found[record["text"]] = _explained(record)
            except DAMAGE as error:
                raise UserError(
                    f"Line {number} of {path} is no explanation ({type(error).__name__}: {error}). "
                    "Each line needs text, predicted, words and one of scores for each word, as "
                    "`explain --json` prints them."
                ) from error
    return found


def held_out_predictions(run: Path) -> dict[str, str]:
    """Returns the classifier's prediction for each test text of a run."""
    from hiconcept_jax.app.extraction import extract
    from hiconcept_jax.app.workload import open_workload

    require_finished(run)
    # As in `load_run`: the run may be someone else's, so its trust does not carry over.
    settings = saved_settings(run).replace({"model.trust_remote_code": False})
    workload = open_workload(settings)
    workload.classifier.require(Ability.TEXT, "A study")
    test = extract(workload, settings.cache).split("test")
    return dict(zip(test.texts, map(test.classifier.name, test.decisions), strict=True))


def explain_with_run(run: Path, texts: Sequence[str]) -> dict[str, Explained]:
    from hiconcept_jax.app.library import load_run

    return {e.text: _explained(dataclasses.asdict(e)) for e in load_run(run).explain_all(texts)}


def _explained(record: dict[str, Any]) -> Explained:
    text, scores = record["text"], [float(score) for score in record["scores"]]
    require(all(map(math.isfinite, scores)), "a score is not finite")
    require(len(scores) == len(record["words"]), "words and scores differ in number")
    concepts = record.get("concepts", [])[:_CONCEPTS_SHOWN]
    return Explained(
        str(record["predicted"]),
        segments(text, _spans(text, record["words"]), scores),
        [", ".join(c["keywords"][:_KEYWORDS_SHOWN]) for c in concepts if c.get("keywords")],
    )


def _spans(text: str, words: list[str]) -> list[tuple[int, int]]:
    ours = split_words(text)
    if [word.text for word in ours] == words:
        return [(word.start, word.end) for word in ours]
    spans, end = [], 0
    for word in words:
        start = text.find(word, end)
        require(start >= 0, f"{word!r} is not in the text, or is out of order")
        end = start + len(word)
        spans.append((start, end))
    return spans
