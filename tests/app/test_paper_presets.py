"""Each preset of the paper runs for a few steps, with a tiny stand-in for its model and data."""

import itertools
import re

import pytest

from hiconcept_jax.app.config_files import load_settings, presets
from hiconcept_jax.app.extraction import Extracted
from tests.support.models import WORDS, write_tiny_classifier
from tests.support.prompted import write_prompted_model
from tests.support.runs import command, read_json, write_csv

NEWS = ("World", "Sports", "Business", "Sci/Tech")
TEXTS = [" ".join(pair) for pair in itertools.product(WORDS[:8], WORDS[20:26])]
SMALL = {"concepts.steps": 4, "account.tokens": 0, "scores.shapley_masks": 0, "data.max_rows": 48}
SMALL |= {"scores.coherence": False, "finetune.epochs": 1}


def stand_ins(settings, folder):
    """Replaces what would be fetched, and narrows a new network. All else is the preset's own."""
    model, finetune = settings.model, settings.finetune
    changes = {"finetune.sizes.width": 8, "finetune.sizes.hidden_width": 8}
    if settings.data.source == "toy":
        return changes
    classes = NEWS if "ag_news" in settings.data.source else ("negative", "positive")
    rows = zip(TEXTS, itertools.cycle(classes))
    changes["data.source"] = write_csv(folder / "texts.csv", ["text", "label"], rows)
    if model.prompt:
        pytest.importorskip("torch")
        words = [*dict.fromkeys([*WORDS, *model.label_words, *re.findall(r"\w+", model.prompt)])]
        family = "t5" if finetune.base else "llama"
        write_prompted_model(folder / "model", family, words=words, vocab_size=1200)
    else:
        write_tiny_classifier(folder / "model")
    if not finetune.architecture:
        changes["finetune.base" if finetune.base else "model.name"] = folder / "model"
    return changes


@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("paper/")])
def test_a_preset_of_the_paper_runs(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Extracted, "check_predictions", lambda _: [])  # They answer one class.
    changes = SMALL | stand_ins(load_settings(name, {}), tmp_path)
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    assert command("train", f"--config={name}", f"--workdir={tmp_path / 'run'}", *flags) == 0
    metrics = read_json(tmp_path / "run/metrics.json")
    assert len(metrics["concept_cace"]) == 10 and metrics["causal_weight"] == 1
    assert [phase["steps"] for phase in read_json(tmp_path / "run/losses.json")["phases"]] == [2, 2]
