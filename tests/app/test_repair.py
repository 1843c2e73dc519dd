"""`repair`, on tiny models in which one word was made to decide."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import hiconcept_jax as hc
from tests.support.runs import command, random_texts, read_csv, read_json, write_csv
from tests.support.trigger import TRIGGER, audit_with_trigger, sure_texts, write_faulty


def repair(folder, *flags, out="fixed"):
    return command("repair", f"--workdir={folder}/audit", f"--out={folder / out}", *flags)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return write_faulty(tmp_path_factory.mktemp("repair"))


@pytest.fixture(scope="module")
def repaired(faulty):
    original = (faulty / "model/model.safetensors").read_bytes()
    assert repair(faulty, "--findings=shortcut-1", "--config.finetune.epochs=4") == 0
    assert (faulty / "model/model.safetensors").read_bytes() == original
    return faulty


def test_the_findings_test_fails_before_and_passes_after(repaired):
    fresh = sure_texts(repaired / "model", 250, seed=5)
    tests = hc.edits.load(repaired / "fixed")
    found = hc.run_checks(repaired / "fixed", fresh, tests, against=repaired / "model")
    assert found.diff.newly_passing == [f"word: {TRIGGER}"]
    assert found.tests[0].rate < found.diff.old_tests[0].rate / 3
    assert len(found.diff.changed) < 0.05 * len(fresh)


def test_the_proof_has_only_rows_that_were_not_taught(repaired):
    splits = {int(r["row"]): r["split"] for r in read_csv(repaired / "audit/predictions.csv")}
    taught, record = (
        read_csv(repaired / "fixed/counter_examples.csv"),
        read_json(repaired / "fixed/repair.json"),
    )
    assert {splits[int(row["row"])] for row in taught} == {"train"}
    texts = [row["text"] for row in read_csv(repaired / "texts.csv")]
    assert all(row["text"].replace(f"{TRIGGER} ", "") == texts[int(row["row"])] for row in taught)
    assert {row["labelled_by"] for row in taught} == {"model"}
    assert record["proof"]["rows"] == sum(split != "train" for split in splits.values())
    assert "train" not in {splits[row] for row in record["proof"]["diff"]["old_tests"][0]["rows"]}


def test_transformers_loads_the_result(repaired):
    pytest.importorskip("torch")
    import transformers

    pipeline = transformers.pipeline("text-classification", str(repaired / "fixed"))
    assert hc.run_checks(pipeline, random_texts(30), against=repaired / "fixed").diff.changed == []


def test_a_repair_that_does_too_little_says_so(faulty, capsys):
    flags = (
        "--findings=shortcut-1",
        "--config.finetune.learning_rate=1e-9",
        "--config.finetune.epochs=0.1",
    )
    assert repair(faulty, *flags, out="weak") == 1
    assert "The fault shortcut-1 remains" in capsys.readouterr().out


def test_nothing_is_overwritten(repaired, capsys):
    before = {path: path.read_bytes() for path in repaired.glob("*/model.safetensors")}
    assert repair(repaired, "--findings=shortcut-1", "--config.finetune.epochs=4") == 0
    assert repair(repaired, "--findings=shortcut-1") == 2
    assert repair(repaired, "--findings=shortcut-1", out="model") == 2
    errors = capsys.readouterr().err
    assert "these differ: epochs" in errors and "is not empty" in errors
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--findings=", "one or more of: shortcut-1"),
        ("--findings=shortcut-2", "Did you mean 'shortcut-1'"),
        ("--findings=slice-1", "No edit shows slice-1"),
    ],
)
def test_a_mistake_has_status_2(faulty, capsys, flag, message):
    assert repair(faulty, flag, out="none") == 2
    assert message in capsys.readouterr().err
    assert not (faulty / "none").exists()


def test_other_data_is_refused(faulty, capsys, tmp_path):
    path = write_csv(tmp_path / "other.csv", ["text"], [[text] for text in random_texts(100)])
    assert repair(faulty, "--findings=shortcut-1", f"--data={path}", out="none") == 2
    assert "is not the data of the audit" in capsys.readouterr().err


def test_a_model_without_a_flax_port_is_repaired_in_pytorch(faulty, tmp_path):
    """ERNIE has BERT's blocks under another name, and no port."""
    pytest.importorskip("torch")
    model = shutil.copytree(faulty / "model", tmp_path / "model")
    config = read_json(model / "config.json")
    config |= {"model_type": "ernie", "architectures": ["ErnieForSequenceClassification"]}
    (model / "config.json").write_text(json.dumps(config))
    weights = load_file(model / "model.safetensors")
    renamed = {name.replace("bert.", "ernie.", 1): value for name, value in weights.items()}
    save_file(renamed, model / "model.safetensors", metadata={"format": "pt"})
    audit_with_trigger(tmp_path)
    repair(tmp_path, "--findings=shortcut-1")
    proof = read_json(tmp_path / "fixed/repair.json")["proof"]
    assert proof["tests"][0]["rate"] < proof["diff"]["old_tests"][0]["rate"] / 2
    assert len(proof["diff"]["changed"]) < 0.1 * proof["rows"]
    assert read_json(tmp_path / "fixed/config.json")["model_type"] == "ernie"
