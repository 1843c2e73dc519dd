"""The account in `train` and `explain`."""

import json
import shutil

import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.app import accounting
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.networks import forward
from hiconcept_jax.networks.reading import Reading
from tests.support.runs import Project, command, random_texts, read_csv, read_json


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("project"))
    assert project.train() == 0
    return project


@pytest.fixture
def project(trained, tmp_path):
    return Project(shutil.copytree(trained.folder, tmp_path / "copy"))


def test_the_page_opens_with_the_account_and_offers_no_unbacked_cause(trained):
    run = trained.folder / "run"
    account, page = read_json(run / "account.json"), (run / "report.html").read_text()
    assert page.index('id="account"') < page.index('id="summary"')
    tested = [c for c in account["concepts"] if c["status"] != "not_tested"]
    ranks = [max(concept["shift"], 0) * concept["reach"] for concept in tested]
    assert ranks and ranks == sorted(ranks, reverse=True)
    splits = [row["split"] for row in read_csv(run / "predictions.csv")]
    assert account["fitted_texts"] == splits.count("train")
    assert account["account"]["texts"] == len(splits) - splits.count("train")
    backed = {c["id"] for c in read_json(run / "concepts.json")["concepts"] if c["backed"]}
    assert {c["id"] for c in read_json(run / "report.json")["errors"]["concepts"]} <= backed
    assert {row["fixed_by"] for row in read_csv(run / "errors.csv")} <= {"", *map(str, backed)}


def test_another_seed_reuses_the_account(project, monkeypatch):
    monkeypatch.setattr(accounting, "word_relevance", None)
    assert project.train("other", seed=1) == 0
    first, second = (read_json(project.folder / name / "account.json") for name in ("run", "other"))
    assert first == second


def test_extraction_skips_the_accounts_rows_and_stores_the_same(project, monkeypatch):
    counts, run_batches = [], forward.run_batches

    def counting(classifier, inputs, layer, *rest):
        counts.append(len(inputs.lengths))
        return run_batches(classifier, inputs, layer, *rest)

    shutil.rmtree(project.folder / "cache")
    assert project.train("plain", account__tokens=0) == 0
    assert not (project.folder / "plain/account.json").exists()
    shutil.rmtree(project.folder / "cache")
    monkeypatch.setattr(forward, "run_batches", counting)
    assert project.train("shared") == 0
    plain, shared = (read_csv(project.folder / n / "predictions.csv") for n in ("plain", "shared"))
    assert sum(row["split"] == "validation" for row in shared) in counts and 150 not in counts
    np.testing.assert_allclose(
        *([float(r["p_positive"]) for r in rows] for rows in (plain, shared)), atol=1e-5
    )


def test_a_finished_run_can_gain_an_account_and_lose_it(project):
    run = project.folder / "old"
    for tokens in (0, 600, 0):
        assert project.train("old", account__tokens=tokens) == 0
        assert read_json(run / "settings.json")["settings"]["account"]["tokens"] == tokens
        assert (run / "account.json").exists() == bool(tokens)
        assert bool(hc.load_run(run).explain("good film").account) == bool(tokens)


def test_explain_accounts_for_the_real_margin_between_any_two_classes(trained, capsys, tmp_path):
    flags = f"--workdir={trained.folder / 'run'}", "--text=a good film, but a <b>dull</b> plot"
    margins = []
    for between in ("negative,positive", "positive,negative"):
        assert command("explain", *flags, "--json", f"--between={between}") == 0
        found = json.loads(capsys.readouterr().out)
        account, (own, other) = (
            found["account"],
            map(found["probabilities"].get, between.split(",")),
        )
        assert account["margin"] == pytest.approx(np.log(own / other), abs=1e-3)
        parts = [part["contribution"] for part in account["concepts"]]
        assert parts == sorted(parts, reverse=True)
        assert sum(parts) + account["baseline"] + account["remainder"] == pytest.approx(
            account["margin"]
        )
        margins.append(account["scores"])
    assert margins[0] == pytest.approx([-score for score in margins[1]], abs=1e-5)
    assert command("explain", *flags, f"--html={tmp_path / 'page.html'}") == 0
    assert (
        "Baseline" in capsys.readouterr().out and "Baseline" in (tmp_path / "page.html").read_text()
    )


@pytest.mark.parametrize(
    ("between", "message"),
    [
        (["positive"], "two different"),
        (["positive"] * 2, "two different"),
        (["positive", "x"], "class"),
    ],
)
def test_bad_classes_are_named(trained, between, message):
    with pytest.raises(UserError, match=message):
        hc.load_run(trained.folder / "run").explain("good", between)


def test_keywords_rise_for_their_concepts_class_and_sink_for_the_other(trained):
    run = hc.load_run(trained.folder / "run")
    texts = random_texts(150)
    shards = list(forward.run_batches(run.classifier, run.classifier.prepare(texts), -1))
    wording, concept = Wording(Reading.of(run.classifier, -1, texts, shards)), run.live[0].id
    first, second = (keyword.word for keyword in wording.keywords(run.concepts)[concept][:2])
    leaders = {
        wording.keywords(run.concepts, pushes={second: (side, 1e3)})[concept][0].word
        for side in (0, 1)
    }
    assert leaders == {first, second}
