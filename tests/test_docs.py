"""The manual stays true: its links lead somewhere, its commands parse, and the cheap ones run."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.app import auditing
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.settings import Settings
from tests.support.arrays import clustered
from tests.support.models import write_tiny_classifier
from tests.support.runs import Project, command, random_texts, write_csv
from tests.support.trigger import write_faulty

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
CALL = r"^(?:hiconcept |python -m hiconcept_jax\.|launch/local\.sh )(.*?)(?: > \S+)?$"


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL)


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(text):
    lines = re.findall(CALL, text.replace("\\\n", " "), re.MULTILINE)
    calls = [shlex.split(line, comments=True) for line in lines]
    return [["train", *call] if call[0].startswith("-") else call for call in calls]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_overrides_exist(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(PAGES[target.resolve()]), f"{name}#{anchor}"
    assert set(re.findall(r"--config\.([a-z_.]+)=", PAGES[page])) <= set(Settings().flat())


def test_every_setting_and_public_name_is_documented():
    manual = " ".join(PAGES.values())
    names = [key.rpartition(".")[2] for key in Settings().flat()]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
    assert [name for name in hc.__all__ if f"`{name}`" not in PAGES[ROOT / "docs/api.md"]] == []


def test_the_research_example():
    variables = {}
    exec(python_examples("api.md")[0], variables)
    assert variables["scores"].recovering_accuracy > 0.9
    assert variables["effects"].shape == (8, 200, 3)


def test_the_config_example(tmp_path):
    (tmp_path / "mine.py").write_text(python_examples("settings.md")[0])
    assert load_settings(str(tmp_path / "mine.py"), {}).concepts.count == 20


def test_every_command_has_valid_flags_and_settings():
    calls = [call for text in PAGES.values() for call in commands(text)]
    assert len(calls) > 15
    for name, *arguments in calls:
        call = importlib.import_module(f"hiconcept_jax.{name}").main.parse(arguments)
        config = call.flags.config if "config" in call.flags else None
        load_settings((config or "custom").replace("NAME", "toy"), call.overrides)


def test_the_guides_run_on_a_tiny_model(tmp_path, monkeypatch):
    monkeypatch.chdir(Project.create(tmp_path).folder)
    shutil.move("model", "my-model")
    shutil.move("texts.csv", "reviews.csv")
    write_csv("new.csv", ["text"], [[text] for text in random_texts(2, seed=1)])
    write_csv("lists.csv", ["things"], [[word] for word in set(random_texts(1)[0].split())])
    monkeypatch.setattr(auditing, "_BUDGET_TEXTS", 100)
    briefly = {
        "train": [
            "--config.concepts.steps=400",
            "--config.concepts.causal_weight=4",
            "--config.concepts.count=4",
        ]
    }
    values, head = clustered()
    np.savez("arrays.npz", activations=values, weight=head.weight)
    for page in ("audit.md", "models.md", "explain.md", "phrases.md", "concepts.md"):
        for call in commands(PAGES[ROOT / "docs" / page]):
            if "--model=google/flan-t5-small" not in call:
                assert command(*call, *briefly.get(call[0], ())) == 0, call
        for example in python_examples(page):
            exec(example, {})
    assert "<html" in Path("new.html").read_text("utf-8")


def test_the_tutorial_runs_from_the_audit_to_ci(tmp_path, monkeypatch):
    """A tiny model has no bias of groups, so the audit of its planted word takes that place."""
    monkeypatch.chdir(write_faulty(tmp_path))
    shutil.copytree("model", "my-model")
    shutil.copy("texts.csv", "tweets.csv")
    monkeypatch.setattr(auditing, "_BUDGET_TEXTS", 100)
    audit, repair, comparison, guard = commands(PAGES[ROOT / "docs/tutorial.md"])
    assert command(*audit, "--config.account.tokens=600") == 0
    assert Path("runs/audit/report.html").exists()
    shutil.rmtree("runs/audit")
    shutil.move("audit", "runs/audit")
    repair = [re.sub("--findings=.*", "--findings=shortcut-1", flag) for flag in repair]
    assert command(*repair, "--config.finetune.epochs=4") == 0
    assert command(*comparison) == command(*guard) == 0
    assert command(*(flag.replace("model=repaired", "model=my-model") for flag in guard)) == 1


def test_the_examples_of_check_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("my-model", "old-model")):
        write_tiny_classifier(name, seed=seed)
    texts = [[f"he got his {text}"] for text in random_texts(60)]
    write_csv("reviews.csv", ["text"], texts)
    write_csv("prices.csv", ["text"], texts[:20])
    page, variables = PAGES[ROOT / "docs/check.md"], {}
    calls = [call for call in commands(page) if call[0] != "repair"]
    assert [command(*call) for call in calls] == [0] * len(calls)
    printed = capsys.readouterr().out
    assert "PASS swap he → she: 0 of 60 texts flip" in printed and "3 of 3 tests passed" in printed
    changed = re.search(r"(\d+) of 60 predictions changed", printed)
    assert int(changed[1]) > 0 and "Changed predictions" in Path("changes.html").read_text("utf-8")
    assert "not shown" in printed, "prices.csv holds no concept"
    exec(python_examples("check.md")[0], variables)
    variables["test_gender_does_not_matter"]()  # The model knows neither word.
    Path("tests.json").write_text(re.findall(r"```json\n(.*?)```", page, re.DOTALL)[0])
    assert [test.title for test in hc.edits.load(".")] == ["walnut", "swap cheap → overpriced"]
