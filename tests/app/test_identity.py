"""A folder refuses other settings, and the flags that it names continue it."""

import dataclasses
import re
from pathlib import Path

import pytest

from hiconcept_jax import UserError, train
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.directory import RunHeader
from hiconcept_jax.app.identity import differences, identity, require_no_differences
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.base import files
from hiconcept_jax.base.outputs import Output
from tests.support.runs import named_flags, write_csv


def test_places_and_names_decide_nothing():
    moved = {"model.name": "b", "data.source": "b.csv", "cache_dir": "c", "naming.model": "d"}
    moved |= {"model.batch_tokens": 64}
    assert identity(Settings().replace(moved)) == identity(Settings())


@pytest.mark.parametrize("words", [("sad", "glad"), ("no, never", "it's (so)"), ("(a", " b"), ()])
def test_the_named_flags_give_the_old_settings_through_a_shell(words):
    old = {"model.label_words": words, "model.prompt": 'It\'s "{text}"\n$HOME:', "seed": 3}
    old |= {"concepts.tempered": False, "concepts.learning_rate": 1e-5, "model.name": "one/model"}
    before = Settings().replace(old)
    now = Settings().replace({"model.label_words": "x,y,z", "model.name": "other/model"})
    with pytest.raises(UserError, match=re.escape("seed was 3, now 0")) as refusal:
        require_no_differences(Path("run"), differences(before, now))
    assert now.replace(train.main.parse(named_flags(str(refusal.value))).overrides) == before


@pytest.mark.parametrize(("marks", "named"), [("train test", True), ("A B", False)])
def test_a_way_of_reading_differs_only_if_the_rows_do(tmp_path, marks, named):
    rows = [(f"text {i}", marks.split()[i % 2]) for i in range(60)]
    now = Settings().replace(
        {"data.source": write_csv(tmp_path / "a.csv", ["text", "split"], rows)}
    )
    before = now.replace({"data.split_column": "none", "data.fallback_encoding": "cp1252"})
    assert differences(before, now) == ({"data.split_column": ("none", "")} if named else {})


def test_train_refuses_before_it_trains_a_classifier(tmp_path, capsys):
    stored = dataclasses.asdict(load_settings("imdb_cnn", {"model.max_length": 77}))
    header = RunHeader(stored, "", "", "", ("a", "b"), Output.SOFTMAX, "")
    files.write_record(tmp_path / "settings.json", header)
    absent = f"--data={tmp_path / 'absent.csv'}"  # Training would fail on it.
    assert train.main(["--config=imdb_cnn", absent, f"--workdir={tmp_path}"]) == 2
    assert named_flags(capsys.readouterr().err) == ["--config.model.max_length=77"]
