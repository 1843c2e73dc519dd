"""What each release stored opens whole, in another folder and on another machine."""

import contextlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.app import extraction, repairing, training
from hiconcept_jax.app.directory import saved_settings
from hiconcept_jax.app.identity import differences
from hiconcept_jax.base.files import FORMAT_VERSION, fields_of
from hiconcept_jax.concepts.methods import stored_classes
from hiconcept_jax.core import descent
from hiconcept_jax.explain.fitted import coherence
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.networks.checkpoints import load_module
from tests.compatibility.write_fixture import HERE, printed
from tests.support.runs import command, named_flags, read_json

# Coherence is computed anew from keywords, whose choice is no part of a format. A folder that
# is continued stores its settings anew, in today's format.
MAY_CHANGE = {"format_version", "settings", *coherence.NAMES}


def unpacked(ending):
    """Returns a fixture that unpacks each version's archive of that kind."""

    @pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
    def folder(request, tmp_path_factory):
        target = tmp_path_factory.mktemp("stored")
        with tarfile.open(HERE / f"format_{request.param}{ending}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
            archive.extractall(target)
        return target

    return folder


runs, audits = unpacked(""), unpacked("_audits")


@pytest.fixture
def expected(runs, monkeypatch):
    monkeypatch.chdir(runs)
    return read_json("expected.json")


@pytest.fixture
def audited(audits, monkeypatch):
    monkeypatch.chdir(audits)
    return read_json("expected.json")


def assert_holds(found, saved):
    """A later version may add fields."""
    if isinstance(saved, dict):
        for key in saved.keys() - MAY_CHANGE:
            assert_holds(found[key], saved[key])
    elif isinstance(saved, list):
        for item, saved_item in zip(found, saved, strict=True):
            assert_holds(item, saved_item)
    else:
        assert found == (pytest.approx(saved, abs=1e-3) if isinstance(saved, float) else saved)


def continued(*arguments):
    """Runs a stored command, with the flags that its folder asks for if a default has changed."""
    with contextlib.redirect_stderr(io.StringIO()) as log:
        if command(*arguments) == 0:
            return
    flags = named_flags(log.getvalue())
    assert flags, log.getvalue()
    printed(*arguments, *flags)


def contents():
    """Returns every stored file but those of the cache, which may gain a compiled program."""
    paths = (path for path in Path().rglob("[!.]*") if path.is_file() and path.parts[0] != "cache")
    return {path: path.read_bytes() for path in paths}


def test_a_moved_run_explains_a_text_as_before_and_no_file_changes(expected):
    before = contents()
    for arguments, explanation in expected["explanations"]:
        assert_holds(json.loads(printed(*arguments)), explanation)
    assert contents() == before


@pytest.mark.parametrize("folder", ["pooled", "words", "table", "classifier", "study"])
def test_a_repeated_command_finds_its_work_done(expected, folder, monkeypatch):
    names = ("metrics", "losses", "verify", "comparison", "finetune", "study")
    paths = [path for name in names if (path := Path(folder, f"{name}.json")).exists()]
    before = list(map(read_json, paths))
    monkeypatch.delattr(extraction, "fill")
    monkeypatch.setattr(descent, "_advance_lightly", None)
    monkeypatch.setattr(descent, "_advance_at_full_speed", None)
    if folder == "table":
        monkeypatch.delattr(training, "fit")
    continued(*expected["commands"][folder], f"--workdir={folder}")
    assert paths
    assert_holds(list(map(read_json, paths)), before)


def test_an_unfinished_run_goes_on_with_its_own_settings(expected):
    folder = shutil.copytree("pooled", Path("unfinished"))
    settings, before = saved_settings(folder), read_json(folder / "metrics.json")
    shutil.rmtree(folder / "checkpoints/impact", ignore_errors=True)
    (folder / "metrics.json").unlink()
    continued(*expected["commands"]["pooled"], f"--workdir={folder}")
    assert_holds(read_json(folder / "metrics.json")["concept_cace"], before["concept_cace"])
    assert not differences(settings, saved_settings(folder))


@pytest.mark.parametrize("folder", ["pooled", "table", "classifier"])
def test_a_changed_command_is_refused_with_its_flag_and_changes_nothing(expected, folder, capsys):
    before, changed = contents(), "--config.data.test_share=0.3"
    assert command(*expected["commands"][folder], changed, f"--workdir={folder}") == 2
    assert "--config.data.test_share=0.2" in named_flags(capsys.readouterr().err)
    assert contents() == before


def test_verify_reads_the_run(expected):
    before = read_json("words/verify.json")
    settings = [f"--config.verify.{key}={value}" for key, value in before["settings"].items()]
    printed("verify", "--workdir=words", "--config.model.name=model", *settings)
    assert_holds(read_json("words/verify.json")["agreement"], before["agreement"])


def test_returned_answers_are_scored(expected):
    printed("study", "--workdir=study", "--answers=answers.json")
    assert read_json("study/study_results.json")["participants"] == 1


def test_a_moved_audit_account_and_repaired_model_answer_as_before(audited):
    for arguments, answer in audited["explanations"]:
        assert_holds(json.loads(printed(*arguments)), answer)
    tests = hc.edits.load(repairing.evidence_of(Path("repaired")))
    found = hc.run_checks("repaired", "texts.csv", tests, against="model")
    assert found.tests[0].rate < found.diff.old_tests[0].rate / 3


@pytest.mark.parametrize("folder", ["audit", "labelled"])
def test_an_audit_opens_whole(audited, folder):
    record, stored = hc.load_audit(folder).record, read_json(f"{folder}/audit.json")
    assert stored["findings"] and stored["concepts"]
    assert_holds(json.loads(json.dumps(fields_of(record))), stored)


def test_a_repeated_repair_and_run_find_their_work_done(audited, monkeypatch):
    proof = repairing.evidence_of(Path("repaired")) / "repair.json"
    paths = [proof, "accounted/account.json", "accounted/metrics.json"]
    before = list(map(read_json, paths))
    monkeypatch.delattr(repairing, "_trained")
    monkeypatch.delattr(training, "fit")
    assert "shortcut-1" in printed(*audited["commands"]["repaired"], "--out=repaired")
    continued(*audited["commands"]["accounted"], "--workdir=accounted")
    assert_holds(list(map(read_json, paths)), before)


def test_a_repeated_audit_changes_no_file(audited):
    before = contents()
    continued(*audited["commands"]["labelled"], "--workdir=labelled")
    assert contents() == before


def test_an_unfinished_audit_goes_on_and_an_old_one_can_be_repaired(audited):
    folder = shutil.copytree("labelled", Path("unfinished"))
    (folder / "audit.json").unlink()
    (folder / "tests.json").write_text("mine")
    edits = folder / "checkpoints/edits"
    assert Predictor(hc.load_explainer(model="model").classifier, folder=edits)._stored
    continued(*audited["commands"]["labelled"], f"--workdir={folder}")
    assert read_json(folder / "audit.json")["wrong"] == read_json("labelled/audit.json")["wrong"]
    assert "mine" in [path.read_text() for path in folder.rglob("tests*.json")]
    status, record = command(*audited["commands"]["repaired"], "--out=again"), "repair.json"
    record = read_json(Path("again-evidence", record))
    assert record["proof"]["passed"] and status == (not record["repaired"])


@pytest.mark.parametrize("archive", ["runs", "audits"])
def test_each_methods_checkpoint_gives_the_same_effects(runs, audits, archive, monkeypatch):
    monkeypatch.chdir(runs if archive == "runs" else audits)
    saved = np.load("methods.npz")
    head, folders = hc.LinearHead(saved["weight"], saved["bias"]), list(Path("methods").iterdir())
    assert len(folders) >= 10
    for folder in folders:
        effects = jax.jit(hc.removal_effects)(
            load_module(folder, stored_classes()), head, saved["values"]
        )
        np.testing.assert_allclose(effects, saved[folder.name], atol=1e-4, err_msg=folder.name)
