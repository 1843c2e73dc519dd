import dataclasses
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from hiconcept_jax.app import training
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.fitted.mistakes import confusion
from hiconcept_jax.explain.fitted.report_content import MOST_CARDS, MOST_ROWS, ROW_CHARACTERS
from hiconcept_jax.text.excerpts import segments
from hiconcept_jax.text.pairs import join_pair
from tests.support.arrays import clustered
from tests.support.browser import HOSTILE, open_page
from tests.support.runs import (
    Project,
    command,
    random_texts,
    read_csv,
    read_json,
    write_csv,
    write_page,
)

CLASSES = ("<script>a</script>", "<!--b")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("report"), class_names=CLASSES)
    texts = [f"{text} {HOSTILE}" if i % 3 else text for i, text in enumerate(random_texts(150))]
    texts[:2] = ["", "good"]
    rows = [(text, CLASSES[i % 2]) for i, text in enumerate(texts)]
    write_csv(project.folder / "texts.csv", ["text", "label"], rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "name_concepts", lambda _, keywords: [HOSTILE] * len(keywords))
        assert project.train(concepts__steps=200) == 0
    return project.folder / "run"


def held_out(run):
    return [row for row in read_csv(run / "predictions.csv") if row["split"] == "test"]


def test_the_errors_are_those_of_the_predictions(run):
    rows, errors = held_out(run), read_json(run / "report.json")["errors"]
    gold, predicted = ([row[name] for row in rows] for name in ("label", "predicted"))
    expected = confusion_matrix(gold, predicted, labels=CLASSES)
    assert errors["confusion"]["counts"] == expected.tolist()
    wrong = [row["row"] for row in rows if row["label"] != row["predicted"]]
    assert [row["row"] for row in read_csv(run / "errors.csv")] == wrong


def test_the_page_keeps_markup_as_text_and_filters_on_a_phone(run):
    rows = held_out(run)
    with open_page(run / "report.html", viewport={"width": 360, "height": 700}) as page:
        assert page.locator("script").count() == 1
        assert page.locator("img").count() == 0
        assert all(name in page.inner_text("header") for name in CLASSES)
        assert page.locator(".card h3").first.inner_text() == HOSTILE
        assert "model-labelled" in page.locator(".card").first.inner_text()
        assert page.locator(".card mark").count() > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        assert "--config.concepts.steps=200" in page.inner_text("#origin")
        assert "hiconcept audit --model=model --data=texts.csv" in page.inner_text("#short")
        page.click("#more")
        assert page.locator("#rows tbody tr:visible").count() == len(rows)
        page.fill("#search", "alert(1)")
        hostile = sum(HOSTILE in row["text"] for row in rows)
        assert page.inner_text("#matches").endswith(f"of {hostile}")
        page.fill("#search", "")
        page.press("#see-wrong", "Enter")
        wrong = sum(row["label"] != row["predicted"] for row in rows)
        assert page.inner_text("#matches").endswith(f"of {wrong}")


def change(path, **fields):
    path.write_text(json.dumps(read_json(path) | fields))


def test_short_texts_no_live_concept_and_a_kept_residual(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    row = read_json(run / "report.json")["rows"][0]
    rows = [row | {"text": ""}, row | {"text": "good"}]
    change(run / "report.json", rows=rows, keeps_residual=True)
    change(run / "concepts.json", concepts=[])
    with open_page(write_page(run), color_scheme="dark") as page:
        assert page.locator("#rows .text").all_inner_texts() == ["(empty)", "good"]
        assert "No concept has a measurable effect" in page.inner_text("#summary")
        assert "by construction" in page.inner_text("#trust")
        assert "stand-in" not in page.inner_text("#trust")


def test_no_error_is_hidden_at_77_classes_on_a_phone(run, tmp_path):
    run, names = shutil.copytree(run, tmp_path / "run"), [f"{'long_' * 9}{i}" for i in range(77)]
    labels, predicted = np.random.default_rng(0).integers(0, 77, (2, 400, 1))
    errors, wrong = read_json(run / "report.json")["errors"], int((labels != predicted).sum())
    change(run / "settings.json", class_names=names)
    stored = sum(errors["confusion"]["counts"][i][1 - i] for i in (0, 1))
    change(run / "report.json", errors=errors | {"wrong": stored + 6})
    assert "lacks 6 of the errors" in write_page(run).read_text("utf-8"), "an older, cut matrix"
    found = dataclasses.asdict(confusion(Output.SOFTMAX, labels, predicted, names))
    change(run / "report.json", errors=errors | {"confusion": found})
    with open_page(write_page(run), viewport={"width": 360, "height": 700}) as page:
        assert page.locator(".by-class tbody tr:visible").count() == 10
        page.click(".confusion-tail summary")
        assert sum(map(int, page.locator(".by-class li b:visible").all_inner_texts())) == wrong
        assert page.locator(".confusion").first.evaluate("e => e.scrollWidth <= e.clientWidth")
        assert "lacks" not in page.inner_text("#errors")


def test_highlights_keep_the_whole_of_a_pair():
    found = segments(join_pair("so good", "yes"), [(0, 2), (3, 7), (8, 11)], [-1, 2, 1])
    assert found == [("so ", 0), ("good", 3), (" ‖ ", 0), ("yes", 2)]


def test_the_page_stays_small_at_the_worst(run, tmp_path):
    run, long = shutil.copytree(run, tmp_path / "run"), '"' * 500
    concept, content = (
        read_json(run / "concepts.json")["concepts"][0],
        read_json(run / "report.json"),
    )
    concept |= {"name": long, "pushes_toward": long, "keywords": [long] * 10}
    row = next(row for row in content["rows"] if row["fix"])
    row |= {"text": '"' * ROW_CHARACTERS, "label": long, "predicted": long}
    example = {"row": 0, "predicted": long, "segments": [['"', 3]] * 240}
    card = {"id": 0, "phrase": long, "cloud": [[long, 1]] * 20, "examples": [example] * 3}
    change(run / "concepts.json", concepts=[concept | {"id": i} for i in range(500)])
    change(run / "report.json", rows=[row] * MOST_ROWS, cards=[card] * MOST_CARDS)
    change(run / "settings.json", class_names=[long] * 1000)
    page = write_page(run)
    assert page.stat().st_size < 5_000_000
    assert "Only the first 40 of 500" in page.read_text(encoding="utf-8")


def test_signed_codes_of_arrays_without_texts_or_labels(tmp_path):
    values, head = clustered()
    np.savez(tmp_path / "a.npz", activations=values, weight=head.weight, bias=head.bias)
    flags = ["--config=custom", "--config.concepts.method=pca", "--config.concepts.count=3"]
    source = f"--config.data.source={tmp_path / 'a.npz'}"
    assert command("train", *flags, source, f"--workdir={tmp_path}") == 0
    # Removing a principal component and erasing it are the same change.
    assert all(c["backed"] for c in read_json(tmp_path / "concepts.json")["concepts"])
    with open_page(tmp_path / "report.html") as page:
        assert page.locator("#errors, #rows .text, blockquote").count() == 0
        assert "negative values" in page.locator(".card").first.inner_text()
        assert str(tmp_path) not in page.content()
