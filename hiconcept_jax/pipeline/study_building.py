"""Builds a forward-simulation study (section 5.5): a page for participants, and a private key."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hiconcept_jax.core.errors import require
from hiconcept_jax.pipeline import study_conditions
from hiconcept_jax.report.pages import clip, readable, render_page
from hiconcept_jax.storage import files

PAGE, KEY = "study.html", "study.json"
_MOST_OPTIONS = 30


def build_study(conditions: Sequence[Path], folder: Path, count: int, seed: int) -> Path:
    require(conditions, "--conditions names no run directory and no file.")
    require(len(set(conditions)) == len(conditions), "--conditions names one condition twice.")
    explained = {c: study_conditions.read_highlights(c) for c in conditions if not c.is_dir()}
    if explained:
        first, *others = explained.values()
        pool = {t: e.predicted for t, e in first.items() if all(t in other for other in others)}
    else:
        pool = study_conditions.held_out_predictions(conditions[0])
    options = sorted(set(pool.values()))
    require(
        2 <= len(options) <= _MOST_OPTIONS,
        f"The conditions share {len(pool)} texts, with {len(options)} different predictions; a "
        f"study needs 2 to {_MOST_OPTIONS}. Explain the same file of texts under each condition.",
    )
    texts = _balanced_sample(pool, count, random.Random(seed))
    for condition in conditions:
        if condition not in explained:
            explained[condition] = study_conditions.explain_with_run(condition, texts)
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
    require(
        not (folder / KEY).exists() or files.read_json(folder / KEY).get("id") == study_id,
        f"{folder} holds a different study, whose answers need its key. Choose another --workdir.",
    )
    folder.mkdir(parents=True, exist_ok=True)
    key = {
        "id": study_id,
        "conditions": ["plain", *map(str, conditions)],
        "options": options,
        "items": [{"text": text, "predicted": options.index(pool[text])} for text in texts],
    }
    files.write_json(folder / KEY, key)
    public = {"id": study_id, "options": options, "questions": questions}
    files.write_bytes(folder / PAGE, render_page("study", study=public))
    return folder / PAGE


def _balanced_sample(pool: dict[str, str], count: int, generator: random.Random) -> list[str]:
    """Equally many of each prediction, as far as they last, so that one guess cannot score well."""
    by_prediction: dict[str, list[str]] = {}
    for text in generator.sample(sorted(pool), len(pool)):
        by_prediction.setdefault(pool[text], []).append(text)
    rounds = itertools.zip_longest(*by_prediction.values())
    chosen = [text for texts in rounds for text in texts if text is not None][:count]
    generator.shuffle(chosen)  # A text's place must not tell its prediction.
    return chosen
