import json

import pytest
from sklearn.metrics import cohen_kappa_score

from tests.support.browser import HOSTILE, open_page
from tests.support.runs import Project, command, read_json

PREDICTED = {"": "<!--no", "good": HOSTILE, f"bad {HOSTILE}": "<!--no", "so very good": HOSTILE}


def write_highlights(path, predicted=PREDICTED):
    lines = [
        {
            "text": text,
            "predicted": label,
            "words": text.split(),
            "scores": [1] * len(text.split()),
            "concepts": [{"keywords": ["fine"], "pushes_toward": "SECRET", "name": "SECRET"}],
        }
        for text, label in predicted.items()
    ]
    path.write_text("\r\n".join(map(json.dumps, lines)), "utf-16")  # As PowerShell's > writes it.
    return path


@pytest.fixture
def study(tmp_path):
    highlights = write_highlights(tmp_path / "highlights.jsonl")
    assert command("study", f"--conditions={highlights}", f"--workdir={tmp_path}") == 0
    return tmp_path


def write_answers(study, participant, choices, name=None):
    answers = [
        {"item": i, "condition": (participant + i) % 2, "choice": c, "confidence": 2, "seconds": i}
        for i, c in enumerate(choices)
    ]
    sheet = {"study": read_json(study / "study.json")["id"], "participant": participant}
    path = study / (name or f"answers-{participant}.json")
    path.write_text(json.dumps({"format_version": 1, **sheet, "answers": answers}))


def score(study):
    return command("study", f"--workdir={study}", f"--answers={study}")


def test_two_participants_answer_in_a_browser(study):
    assisted = {text: [] for text in PREDICTED}
    with open_page(study / "study.html") as page:
        assert page.locator("script").count() == 1
        for participant in (1, 2):
            page.fill("#participant", str(participant))
            page.keyboard.press("Enter")
            for number in range(4):
                text = page.text_content("#text")
                if number == 2:
                    page.reload()
                    assert page.is_hidden("#question"), "it comes back paused"
                    page.click("#pause")
                    assert page.text_content("#text") == text
                assisted[text].append("fine" in page.text_content("#keywords"))
                assert (page.locator("mark").count() > 0) == (assisted[text][-1] and text != "")
                page.get_by_label(PREDICTED[text]).check()
                page.get_by_label("5, certain").check()
                page.click("#next")
            with page.expect_download() as download:
                page.click("#download")
            download.value.save_as(study / download.value.suggested_filename)
            page.click("#leave")
    assert all(sorted(seen) == [False, True] for seen in assisted.values())
    assert score(study) == 0
    for result in read_json(study / "study_results.json")["conditions"]:
        assert (result["answers"], result["accuracy"], result["confidence"]) == (4, 1, 5)


def test_paused_time_does_not_count(study):
    with open_page(study / "study.html") as page:
        page.clock.install(time=0)
        page.reload()
        page.clock.pause_at(1000)
        page.fill("#participant", "1")
        page.keyboard.press("Enter")
        for milliseconds in (3200, 60_000, 2000):
            page.clock.fast_forward(milliseconds)
            page.click("#pause")
        assert page.inner_text("#timer") == "5 s"


def test_the_page_does_not_depend_on_the_predictions(study):
    swapped = dict(zip(PREDICTED, reversed(PREDICTED.values()), strict=True))
    highlights = write_highlights(study / "swapped.jsonl", swapped)
    assert command("study", f"--conditions={highlights}", f"--workdir={study / 'other'}") == 0
    page = (study / "study.html").read_bytes()
    assert page == (study / "other/study.html").read_bytes()
    assert b"SECRET" not in page


def test_scores(study):
    write_answers(study, 1, [0, 1, 1, 1])
    write_answers(study, 1, [0], "earlier.json")
    write_answers(study, 3, [0, 0, 1, 1])
    assert score(study) == 0
    truth = [item["predicted"] for item in read_json(study / "study.json")["items"]]
    plain, assisted = read_json(study / "study_results.json")["conditions"]
    assert plain["kappa_with_model"] == pytest.approx(
        cohen_kappa_score([1, 1, 0, 1], truth[1::2] * 2)
    )
    low, high = plain["accuracy_interval"]
    assert high - low > 0.5, "two people say little, whatever they answer"
    assert (plain["seconds"], assisted["seconds"]) == (2, 1)
    assert (plain["kappa_between_participants"], assisted["kappa_between_participants"]) == (0, 1)


@pytest.mark.parametrize(("choices", "message"), [([1], "different answers"), ([7], "cannot have")])
def test_bad_answers_are_refused(study, capsys, choices, message):
    write_answers(study, 1, [0, 1])
    write_answers(study, 1, choices, "second.json")
    assert score(study) == 2
    assert message in capsys.readouterr().err


def test_conditions_must_explain_one_classifier(study, capsys):
    other = write_highlights(study / "other.jsonl", PREDICTED | {"good": "<!--no"})
    conditions = f"--conditions={study / 'highlights.jsonl'},{other}"
    assert command("study", conditions, f"--workdir={study / 'new'}") == 2
    assert "disagree" in capsys.readouterr().err


def test_a_run_is_a_condition(tmp_path):
    assert Project.create(tmp_path).train() == 0
    flags = [f"--conditions={tmp_path / 'run'}", f"--workdir={tmp_path}", "--questions=4"]
    assert command("study", *flags) == 0
    items = read_json(tmp_path / "study.json")["items"]
    assert sorted(item["predicted"] for item in items) == [0, 0, 1, 1]
