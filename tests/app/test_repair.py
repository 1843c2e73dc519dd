"""`repair`, on tiny models in which one word was made to decide."""

import importlib.util
import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import hiconcept_jax as hc
from tests.support.models import write_tiny_classifier
from tests.support.planted import classifier, opinion
from tests.support.prompted import write_prompted_model
from tests.support.runs import command, contents, random_texts, read_csv, read_json, write_csv
from tests.support.trigger import TRIGGER, audit_with_trigger, sure_texts, write_faulty

COMPANIONS = {
    "chat_template.jinja": "{{ messages }}",
    "additional_chat_templates/tools.jinja": "{{ tools }}",
    "generation_config.json": '{"max_new_tokens": 7}',
    "entity_vocab.json": "{}",
}
FLAGS = ("--findings=shortcut-1", "--config.finetune.epochs=4")


def repair(folder, *flags, out="fixed"):
    return command("repair", f"--workdir={folder}/audit", f"--out={folder / out}", *flags)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return write_faulty(tmp_path_factory.mktemp("repair"))


@pytest.fixture(scope="module")
def repaired(faulty):
    original = (faulty / "model/model.safetensors").read_bytes()
    (faulty / "model/additional_chat_templates").mkdir()
    for name, text in COMPANIONS.items():
        (faulty / "model" / name).write_text(text)
    assert repair(faulty, *FLAGS) == 0
    assert (faulty / "model/model.safetensors").read_bytes() == original
    return faulty


def test_the_findings_test_fails_before_and_passes_after(repaired):
    fresh = sure_texts(repaired / "model", 250, seed=5)
    tests = hc.edits.load(repaired / "fixed-evidence")
    found = hc.run_checks(repaired / "fixed", fresh, tests, against=repaired / "model")
    assert found.diff.newly_passing == [f"word: {TRIGGER}"]
    assert found.tests[0].rate < found.diff.old_tests[0].rate / 3
    assert len(found.diff.changed) < 0.05 * len(fresh)


def test_the_proof_has_only_rows_that_were_not_taught(repaired):
    taught, record = (
        read_csv(repaired / "fixed-evidence/counter_examples.csv"),
        read_json(repaired / "fixed-evidence/repair.json"),
    )
    texts = [row["text"] for row in read_csv(repaired / "texts.csv")]
    assert all(row["text"].replace(f"{TRIGGER} ", "") == texts[int(row["row"])] for row in taught)
    assert {row["labelled_by"] for row in taught} == {"model"}
    proving = record["proof"]["diff"]["old_tests"][0]["rows"]
    assert proving and {int(row["row"]) for row in taught}.isdisjoint(proving)


def test_own_tests_are_repaired_without_an_audit_and_on_other_families(faulty, tmp_path, capsys):
    texts = [row["text"] for row in read_csv(faulty / "texts.csv")]
    data = write_csv(tmp_path / "twice.csv", ["text"], [[t] for t in texts + texts])
    test = {"edit": {"kind": "insert", "words": [TRIGGER]}, "max_rate": 0.12}
    (tmp_path / "tests.json").write_text(json.dumps({"tests": [test]}))
    flags = f"--model={faulty / 'model'}", f"--data={data}", f"--tests={tmp_path / 'tests.json'}"
    assert command("repair", *flags, f"--out={tmp_path / 'out'}", FLAGS[1]) == 0
    assert "Repaired:" in capsys.readouterr().out
    assert command("check", *flags) == 1
    assert command("check", f"--model={tmp_path / 'out'}", *flags[1:]) == 0
    proof = read_json(tmp_path / "out-evidence/repair.json")["proof"]
    taught = {
        int(r["row"]) % len(texts) for r in read_csv(tmp_path / "out-evidence/counter_examples.csv")
    }
    assert taught.isdisjoint(row % len(texts) for row in proof["diff"]["old_tests"][0]["rows"])
    again = f"--model={tmp_path / 'out'}", *flags[1:], f"--out={tmp_path / 'again'}"
    assert command("repair", *again) == 2 and "passes every test" in capsys.readouterr().err
    assert not list(tmp_path.glob("again*"))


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
    assert not (faulty / "weak").exists()
    kept = {path.name for path in (faulty / "weak-evidence").glob("[!.]*")}
    assert kept == {"counter_examples.csv", "repair.json", "report.html", "tests.json"}
    assert repair(faulty, *flags, out="weak") == 1


def test_the_models_folder_holds_the_originals_files_and_nothing_of_the_users(repaired, capsys):
    model, fixed = (
        {str(p.relative_to(repaired / name)): held for p, held in contents(repaired / name).items()}
        for name in ("model", "fixed")
    )
    assert fixed.keys() - model.keys() == {"repair.json"}
    for name in model.keys() - {"config.json", "model.safetensors"}:
        assert fixed[name] == model[name]
    ours = b"".join(fixed[name] for name in fixed.keys() - model.keys() | {"config.json"}).decode()
    assert TRIGGER not in ours and str(repaired) not in ours and len(fixed["repair.json"]) < 200
    assert repair(repaired, *FLAGS) == 0
    assert str(repaired / "fixed-evidence") in capsys.readouterr().out


def test_weights_that_are_gone_are_trained_again_and_others_are_refused(repaired, tmp_path, capsys):
    copy = shutil.copytree(repaired, tmp_path / "copy")
    weights, tests = copy / "fixed/model.safetensors", copy / "fixed-evidence/tests.json"
    proven = weights.read_bytes()
    shutil.copy(copy / "model/model.safetensors", weights)
    assert repair(copy, *FLAGS) == 2
    assert "not those that were proven" in capsys.readouterr().err
    weights.unlink()
    tests.write_text("mine")
    assert repair(copy, *FLAGS) == 0
    assert weights.read_bytes() == proven and tests.read_text() == "mine"


@pytest.mark.parametrize("kind", ["regression", "prompted", "function", "without torch"])
def test_what_cannot_be_repaired_is_refused_before_any_file(
    faulty, tmp_path, capsys, monkeypatch, kind
):
    model, overrides = tmp_path / "model", {"audit.budget": 1, "account.count": 2}
    if kind == "regression":
        write_tiny_classifier(model, class_names=("stars",), problem_type="regression")
    elif kind == "prompted":
        pytest.importorskip("torch")
        write_prompted_model(model, "llama")
        overrides |= {"model.prompt": "movie {text}:", "model.label_words": "bad,great"}
        # Its random weights choose no label word, for which an audit would refuse it.
        monkeypatch.setattr("hiconcept_jax.app.auditing.doubts_about", lambda *_, **__: [])
    elif kind == "function":
        model = classifier(opinion)
    else:
        model = faulty / "model"
        monkeypatch.setattr("hiconcept_jax.app.repairing.trains_in_flax", lambda _: False)
        find = importlib.util.find_spec
        monkeypatch.setattr(importlib.util, "find_spec", lambda n, *a: n != "torch" and find(n, *a))
    hc.run_audit(model, faulty / "texts.csv", overrides=overrides, workdir=tmp_path / "audit")
    path, findings = (
        tmp_path / "audit/audit.json",
        read_json(faulty / "audit/audit.json")["findings"],
    )
    path.write_text(json.dumps(read_json(path) | {"findings": findings}))
    assert repair(tmp_path, *FLAGS) == 2
    assert kind.replace("without", "pip install") in capsys.readouterr().err.rpartition("error:")[
        2
    ].replace(str(tmp_path), "")
    assert not list(tmp_path.glob("fixed*"))


def test_nothing_is_overwritten(repaired, capsys):
    before = {path: path.read_bytes() for path in repaired.glob("*/model.safetensors")}
    assert repair(repaired, "--findings=shortcut-1", "--config.finetune.epochs=4") == 0
    assert repair(repaired, "--findings=shortcut-1") == 2
    assert repair(repaired, "--findings=shortcut-1", out="model") == 2
    errors = capsys.readouterr().err
    assert "epochs has changed" in errors and "model already holds" in errors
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
    assert not list(faulty.glob("none*"))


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
    (model / "chat_template.jinja").write_text("{{ mine }}")
    assert repair(tmp_path, *FLAGS) == 0
    assert (tmp_path / "fixed/chat_template.jinja").read_text() == "{{ mine }}"
    proof = read_json(tmp_path / "fixed-evidence/repair.json")["proof"]
    assert proof["tests"][0]["rate"] < proof["diff"]["old_tests"][0]["rate"] / 2
    assert len(proof["diff"]["changed"]) < 0.1 * proof["rows"]
    assert read_json(tmp_path / "fixed/config.json")["model_type"] == "ernie"


def test_a_launch_script_can_make_a_repair_join_its_hosts(repaired, monkeypatch):
    joined = []
    monkeypatch.setattr("hiconcept_jax.cli.process._join_hosts", joined.append)
    assert repair(repaired, *FLAGS, "--config.hosts.join=true") == 0
    assert [hosts.join for hosts in joined] == [True]
