import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hiconcept_jax.app import extraction
from tests.support.models import write_tiny_classifier
from tests.support.runs import (
    Project,
    approx_json,
    command,
    contents,
    random_texts,
    read_csv,
    read_json,
    write_csv,
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("project"))
    assert project.train() == 0
    return project


@pytest.fixture
def project(trained, tmp_path):
    """A copy of a finished run, with its model, texts and cache, in another folder."""
    return Project(shutil.copytree(trained.folder, tmp_path / "copy"))


def test_the_run_directory_keeps_the_contract(trained):
    run = trained.folder / "run"
    metrics, found = read_json(run / "metrics.json"), read_json(run / "concepts.json")
    assert all(read_json(path)["format_version"] == 2 for path in run.glob("*.json"))
    everything = found["concepts"] + found["hidden"]
    assert sorted(concept["id"] for concept in everything) == [0, 1, 2, 3]
    assert 3 not in [concept["id"] for concept in found["concepts"]], "the context concept"
    impacts = [concept["cace"] for concept in found["concepts"]]
    assert impacts == sorted(impacts, reverse=True)
    assert metrics["cace"] == pytest.approx(np.mean([concept["cace"] for concept in everything]))
    assert metrics["insertion"][-1] == metrics["recovering_accuracy"] > 0.7

    rows = read_csv(run / "predictions.csv")
    assert list(rows[0]) == [
        "row",
        "split",
        "text",
        "label",
        "predicted",
        "p_negative",
        "p_positive",
    ]
    assert [row["text"] for row in rows] == random_texts(150)
    assert all(float(row[f"p_{row['predicted']}"]) >= 0.5 for row in rows)
    correct = [row["label"] == row["predicted"] for row in rows if row["split"] == "test"]
    assert metrics["classifier_accuracy"] == pytest.approx(np.mean(correct))


def test_concept_settings_reuse_the_store_and_dead_concepts_keep_their_ids(project, monkeypatch):
    monkeypatch.setattr(extraction, "fill", None)
    before = read_json(project.folder / "run/concepts.json")["concepts"]
    assert project.train("strict", concepts__dead_below=1) == 0
    found = read_json(project.folder / "strict/concepts.json")
    assert before and not found["concepts"]
    assert [c["id"] for c in before] == [c["id"] for c in found["hidden"] if c["id"] in ids(before)]
    metrics = read_json(project.folder / "strict/metrics.json")
    assert "No concept has a measurable effect" in metrics["warnings"].pop()
    assert metrics == read_json(project.folder / "run/metrics.json")


def ids(concepts):
    return [concept["id"] for concept in concepts]


def test_new_weights_or_texts_extract_again_and_are_a_different_run(project, capsys):
    before = contents(project.folder / "run")
    write_tiny_classifier(project.folder / "model", seed=1)
    assert command("extract", *project.flags()) == 0
    assert project.train() == 2
    assert "the model or the data has changed" in capsys.readouterr().err
    write_csv(project.folder / "texts.csv", ["text"], [[text] for text in random_texts(150, 1)])
    assert command("extract", *project.flags()) == 0
    assert len(project.stores()) == 3
    assert contents(project.folder / "run") == before


def test_texts_extracted_in_blocks_keep_their_rows(project, monkeypatch):
    monkeypatch.setattr(extraction, "_BLOCK_ROWS", 64)
    assert project.train("blocks", cache_dir=project.folder / "other_cache") == 0
    blocks, whole = (
        [float(row["p_positive"]) for row in read_csv(project.folder / name / "predictions.csv")]
        for name in ("blocks", "run")
    )
    np.testing.assert_allclose(blocks, whole, atol=1e-5)


def test_a_truncated_shard_is_extracted_again(project):
    before = read_json(project.folder / "run/metrics.json")
    [shard] = project.stores()[0].glob("*.values.npy")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert project.train() == 0
    assert read_json(project.folder / "run/metrics.json") == approx_json(before)
    assert not shard.exists()


def test_a_store_that_does_not_reproduce_the_model_is_refused(project, capsys):
    [store] = project.stores()
    [shard] = store.glob("*.values.npy")
    np.save(shard, -np.load(shard))
    (store / "manifest.json").unlink()
    assert project.train() == 2
    assert "do not reproduce the model" in capsys.readouterr().err


def test_a_killed_run_resumes_to_the_same_result(project, capsys):
    settings = {"concepts__steps": 4000, "checkpoint_seconds": 0}
    killed = project.folder / "killed"
    arguments = ["-m", "hiconcept_jax.train", f"--workdir={killed}", *project.flags(**settings)]
    with subprocess.Popen([sys.executable, *arguments]) as process:
        while not (killed / "checkpoints/impact/1").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert not (killed / "metrics.json").exists()
    assert project.train("killed", **settings) == project.train("whole", **settings) == 0
    assert "Resuming impact" in capsys.readouterr().err
    for name in ("metrics.json", "concepts.json", "losses.json"):
        assert read_json(killed / name) == read_json(project.folder / "whole" / name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"concepts__count": 5}, "concepts.count was 4, now 5"),
        ({"concepts__cuont": 5}, "Did you mean 'concepts.count'"),
        ({"concepts__count": "many"}, "must be a whole number"),
        ({"concepts__count": 1}, "concepts.count must be from 2"),
        ({"data__text_column": "review"}, "review"),
        ({"data__max_rows": 5}, "rows"),
        ({"model__name": ""}, "model.name"),
        ({"model__name": "./nowhere"}, "nowhere"),
        ({"model__layer": 2}, "0 to 1"),
    ],
)
def test_a_mistake_exits_with_2_and_overwrites_nothing(project, capsys, overrides, message):
    before = contents(project.folder / "run")
    assert project.train(**overrides) == 2
    assert message in capsys.readouterr().err
    assert contents(project.folder / "run") == before


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("bert.pooler.dense.bias", np.nan, "NaN"), ("classifier.bias", 99, "single class")],
)
def test_a_broken_classifier_is_refused(project, capsys, name, value, message):
    path = project.folder / "model/model.safetensors"
    weights = load_file(path)
    weights[name][0] = value
    save_file(weights, path)
    assert project.train("broken") == 2
    assert message in capsys.readouterr().err


def test_a_diverged_run_leaves_its_folder_free(project, capsys):
    assert project.train("again", concepts__learning_rate=1e30) == 2
    assert "diverged" in capsys.readouterr().err
    assert project.train("again") == 0


def test_long_texts_are_counted(project, capsys):
    assert command("extract", *project.flags(model__max_length=10)) == 0
    too_long = sum(len(text.split()) > 8 for text in random_texts(150))
    assert f"{too_long} of 150 texts were too long" in capsys.readouterr().err


def test_pairs_without_labels_on_a_multi_label_head(tmp_path):
    write_tiny_classifier(
        tmp_path / "model", class_names=("a", "b", "c"), problem_type="multi_label_classification"
    )
    pairs = list(zip(random_texts(100), random_texts(100, 1), strict=True))
    write_csv(tmp_path / "texts.csv", ["text", "reply"], pairs)
    assert Project(tmp_path).train(data__pair_column="reply") == 0
    assert read_json(tmp_path / "run/metrics.json")["completeness"] is None
    for row, pair in zip(read_csv(tmp_path / "run/predictions.csv"), pairs, strict=True):
        assert (row["text"], row["text_pair"]) == pair
        assert row["predicted"] == "|".join(n for n in "abc" if float(row[f"p_{n}"]) > 0.5)
