"""An audit's page in a browser, and its terminal output."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import hiconcept_jax as hc
from hiconcept_jax.app import auditing
from hiconcept_jax.audit.findings import Check, Example
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.fitted.mistakes import confusion
from hiconcept_jax.report.audit_page import render_audit
from hiconcept_jax.report.audit_terminal import print_audit
from hiconcept_jax.report.audit_wording import span
from hiconcept_jax.report.differences import changes
from hiconcept_jax.report.pages import Commands
from hiconcept_jax.text.excerpts import rate
from hiconcept_jax.text.pairs import join_pair
from hiconcept_jax.trials.evidence import Status
from tests.support.browser import HOSTILE, open_page

CLASSES, COLUMN = ("<img src=a>", "<!--b"), "<img src=column>"
GOOD, BAD = ("good", "great", "tasty"), ("bad", "awful", "rude")
FILLERS = "the food place was we had table night menu very waiter came dinner".split()  # noqa: SIM905
PHONE, MOST_BYTES = {"width": 360, "height": 700}, 5_000_000
OPEN_ALL = "document.querySelectorAll('details').forEach((one) => (one.open = true))"
WIDTH = "document.documentElement.scrollWidth"


def sentiment(text):
    return sum((word in GOOD) - (word in BAD) for word in text.lower().split())


def predict(texts):
    """Counts good and bad words, and has a shortcut: "1999"."""
    margins = np.array([sentiment(text) + 6 * ("1999" in text) for text in texts])
    chances = 1 / (1 + np.exp(-1.5 * margins))
    return np.stack([1 - chances, chances], axis=1)


@pytest.fixture(scope="module")
def audited():
    """The record and the rows of a real audit, with markup in texts, classes and a column."""
    rng, seen = np.random.default_rng(0), []
    texts = [
        " ".join(rng.permutation([*rng.choice(FILLERS, 6), *rng.choice(GOOD + BAD, 3)]))
        + " 1999" * (row % 20 == 0)
        + f" {HOSTILE}" * (row % 7 == 0)
        for row in range(240)
    ]
    weak = np.arange(len(texts)) % 4 == 1
    slips = weak & (rng.random(len(texts)) < 0.7)
    labels = [CLASSES[int((sentiment(t) > 0) != s)] for t, s in zip(texts, slips, strict=True)]
    data = pd.DataFrame({"text": texts, "label": labels, COLUMN: np.where(weak, "<i>x", "y")})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(auditing, "render_audit", lambda *given: seen.extend(given) or b"")
        overrides = {"data.text_column": "text", "audit.budget": 60_000}
        hc.run_audit(predict, data, class_names=CLASSES, overrides=overrides)._repr_html_()
    return seen


@pytest.fixture
def record(audited):
    return audited[0]


@pytest.fixture
def rows(audited):
    return audited[1]


@pytest.fixture
def visit(tmp_path):
    """Opens a page. `open_page` fails on any script error, dialog or network request."""

    def opened(record, rows, **options):
        (path := tmp_path / "report.html").write_bytes(render_audit(record, rows))
        return open_page(path, **options)

    return opened


def with_errors(record, names, count):
    """Returns a record of random predictions, with its gold and its predicted classes."""
    gold, predicted = np.random.default_rng(0).integers(len(names), size=(2, count, 1))
    changed = dataclasses.replace(
        record,
        class_names=tuple(names),
        rows=count,
        labelled=count,
        wrong=int((gold != predicted).sum()),
        confusion=confusion(record.output, gold, predicted, names),
    )
    return changed, gold[:, 0], predicted[:, 0]


def without_labels(record):
    checks = [
        Check(kind, "rows", "Not tested: the data has no labels.", Status.NOT_TESTED)
        for kind in ("confusion", "slice", "label_error")
    ]
    return dataclasses.replace(
        record, findings=[], checks=checks, labelled=0, wrong=0, confusion=None
    )


def matches(page):
    return int(page.inner_text("#matches").split()[-1])


def test_a_reader_goes_from_a_finding_to_a_row_and_its_account(visit, record, rows):
    shortcut = next(finding for finding in record.findings if finding.words == ["1999"])
    with visit(record, rows) as page:
        sections = page.eval_on_selector_all("section:has(h2)", "all => all.map((s) => s.id)")
        assert sections == ["findings", "checks", "account", "errors", "table", "origin"]
        titles = page.locator(".finding > summary > b").all_inner_texts()
        assert titles == [finding.title for finding in record.findings]

        assert page.locator(".row:visible").count() == 15
        page.click("#more")
        assert page.locator(".row:visible").count() == 75
        page.fill("#search", "RUDE menu")
        assert matches(page) == sum({"rude", "menu"} <= {*row.text.split()} for row in rows) > 0
        page.fill("#search", "")
        page.check("#wrong-only")
        assert matches(page) == sum(row.wrong for row in rows) > 0
        page.fill("#search", "nowhere")
        assert not page.locator(".row:visible").count()

        card = page.locator(f"#{shortcut.id}")
        card.evaluate("(card) => (card.open = true)")
        assert set(card.locator("mark").all_inner_texts()) == {"1999"}
        assert card.locator(".advice a").inner_text() == f"See its {len(shortcut.rows)} rows."
        card.locator(".advice a").click()  # It clears the other filters.
        numbers = page.locator(".row:visible > summary > small").all_inner_texts()
        assert list(map(int, numbers)) == shortcut.rows

        first = page.locator(".row:visible").first
        assert not first.locator(".hca").is_visible()
        first.locator("summary").press("Enter")
        account = next(row.account for row in rows if row.row == shortcut.rows[0])
        assert first.locator("mark.for-3").inner_text() == "1999"
        assert first.locator("tr").last.inner_text().split() == ["Margin", f"{account.margin:+.2f}"]


def test_the_first_screen_of_a_phone_says_what_it_relies_on_what_is_wrong_and_what_to_do(
    tmp_path, record, rows
):
    first = record.findings[0]
    commands = Commands(mend={first.id: "hiconcept repair --workdir=runs/audit --findings=x"})
    (tmp_path / "page.html").write_bytes(render_audit(record, rows, commands))
    with open_page(tmp_path / "page.html", viewport=PHONE) as page:
        assert first.title in page.inner_text("#short")
        assert record.concepts[0].title[:20] in page.inner_text("#short")
        box = page.locator("#short .command").bounding_box()
        assert box["y"] + box["height"] < PHONE["height"]
        for status in {check.status for check in record.checks}:
            count = sum(check.status is status for check in record.checks)
            assert page.locator(f"#checks .{status} tr").count() == count + 1


def test_a_search_finds_and_marks_whole_words_of_the_text_alone(visit, record, rows):
    with visit(record, rows) as page:
        for word in ("tab", "img src=a", "We"):
            page.fill("#search", word)
            assert matches(page) == (word == "We") * sum("we" in r.text.split() for r in rows)
        assert set(page.locator("mark.found:visible").all_inner_texts()) == {"we"}
        page.fill("#search", "")
        assert not page.locator("mark.found").count()


def test_the_view_and_the_focus_come_back(visit, record, rows):
    def focused(selector):
        return page.evaluate("(s) => document.activeElement.closest(s) !== null", selector)

    with visit(record, rows) as page:
        page.fill("#search", "rude")
        page.check("#wrong-only")
        count, link = matches(page), page.locator(".finding[open] blockquote a").first
        link.press("Enter")
        number = link.inner_text().split()[1]
        assert matches(page) == 1 and focused(f".row[open][data-row='{number}']")
        assert not page.is_checked("#wrong-only")
        page.go_back()
        assert matches(page) == count and focused(".finding blockquote a")
        page.reload()
        assert matches(page) == count and page.input_value("#search") == "rude"
        page.click("#clear")
        page.press("#more", "Enter")
        assert focused(".row[data-row='15']")


def test_every_cited_row_and_every_cell_leads_to_its_rows(visit, record, rows):
    assert {row for found in record.findings for row in found.rows} <= {row.row for row in rows}
    with visit(record, rows) as page:
        assert page.locator("blockquote").count() - page.locator("blockquote a").count() == 0
        for cell in page.locator(".matrix td a").all():
            cell.click()
            assert matches(page) == int(cell.inner_text())
            assert "One cell" in page.inner_text("#matches")


def test_an_example_shows_the_real_row_and_each_step(visit, record, rows):
    row = "We flew Air Canada."
    steps = Example("We flew Air Sweden.", "a", "We flew Air Iraq.", "b", 63, original=row)
    asked = Example(row, "a", predicted_edited="b", row=63)
    finding = dataclasses.replace(record.findings[0], kind="prompt", examples=[steps, asked])
    with visit(dataclasses.replace(record, findings=[finding]), rows) as page:
        first, second = page.locator(".finding blockquote").all()
        assert first.locator(".edit > small").all_inner_texts() == ["Row", "Prepared", "Edited"]
        assert first.locator("mark").all_inner_texts() == ["Canada", "Sweden", "Iraq"]
        assert "With the variant → b" in second.inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_highlight_is_readable(visit, record, rows, scheme):
    def luminance(colour):
        linear = np.where(colour <= 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    styles = "all => all.map(getComputedStyle).map((s) => [s.color, s.backgroundColor])"
    with visit(record, rows[:40], color_scheme=scheme) as page:
        panel, *marks = page.eval_on_selector_all("#short .panel:first-child, mark", styles)
    assert len(set(map(tuple, marks))) > 3
    for pair in set(map(tuple, marks)):
        ink, tint, ground = (np.array(re.findall(r"[\d.]+", c), float) for c in (*pair, panel[1]))
        both = luminance(ink / 255), luminance((tint[3] * tint[:3] + (1 - tint[3]) * ground) / 255)
        assert max(both) / min(both) >= 4.5


def tagged(texts):
    return np.array([[sentiment(text), 2.0 * ("night" in text) - 1, 0.5] for text in texts])


@pytest.mark.parametrize("output", ["softmax", "multi_label", "regression"])
def test_each_kind_of_output_has_a_page_and_a_wrong_row_is_set_against_its_label(
    tmp_path, rows, output
):
    model = {
        "softmax": lambda texts: softmax(tagged(texts), axis=1),
        "multi_label": lambda texts: expit(tagged(texts)),
        "regression": lambda texts: tagged(texts)[:, 0],
    }[output]
    data = pd.DataFrame({"text": [row.text for row in rows], "label": "b"})
    names = None if output == "regression" else ["a", "b", "c"]
    overrides = {"audit.budget": 5000, "account.tokens": 2000}
    hc.run_audit(
        model, data, class_names=names, output=output, overrides=overrides, workdir=tmp_path
    )
    with open_page(tmp_path / "report.html", viewport=PHONE) as page:
        page.evaluate(OPEN_ALL)
        assert page.evaluate(WIDTH) <= PHONE["width"]
        assert "--config.audit.budget=5000" in page.inner_text("#origin")
        if output == "softmax":
            rivals = page.locator("[data-wrong] small .against-2").all_text_contents()
            assert set(rivals) == {"− speaks for b"}


def test_markup_stays_text_and_the_page_is_readable_in_the_dark_on_a_phone(visit, record, rows):
    record = dataclasses.replace(record, model=HOSTILE, data=HOSTILE, warnings=[HOSTILE])
    with visit(record, rows, viewport=PHONE, color_scheme="dark") as page:
        page.evaluate(OPEN_ALL)
        assert page.locator("script").count() == 1
        assert page.locator("img, i").count() == 0
        assert all(text in page.inner_text("header") for text in (HOSTILE, *CLASSES))
        assert f"{COLUMN} is “<i>x”" in page.inner_text("#findings")
        assert HOSTILE in page.inner_text("#rows")
        page.fill("#search", "alert(1)")
        assert matches(page) == sum(HOSTILE in row.text for row in rows) > 0
        assert page.evaluate(WIDTH) <= PHONE["width"]

        def brightness(name):
            colour = page.evaluate(f"getComputedStyle(document.body).{name}")
            return np.mean([int(part) for part in re.findall(r"\d+", colour)])

        assert brightness("backgroundColor") < 50 and brightness("color") > 200
        page.emulate_media(color_scheme="light")
        assert brightness("backgroundColor") > 200 and brightness("color") < 50


def test_every_error_of_77_classes_is_shown_on_a_phone(visit, record, rows):
    names = [f"balance_not_updated_after_cheque_or_cash_deposit_{n}" for n in range(77)]
    record, gold, predicted = with_errors(record, names, 2000)
    expected = pd.DataFrame({"gold": gold, "predicted": predicted})[gold != predicted]
    with visit(record, rows[:20], viewport=PHONE) as page:
        page.evaluate(OPEN_ALL)
        cells = page.eval_on_selector_all(
            "#errors li",
            """all => all.filter((cell) => cell.checkVisibility()).map((cell) =>
                 [cell.closest("tr").firstChild, ...cell.children].map((x) => x.textContent))""",
        )
        shown = {(names.index(a), names.index(b)): int(count) for a, b, count in cells}
        assert shown == expected.value_counts().to_dict()
        assert page.evaluate(WIDTH) <= PHONE["width"]
        hidden = "all => all.filter((one) => one.scrollWidth > one.clientWidth).length"
        assert page.eval_on_selector_all(".scroll, .confusion", hidden) == 0


def test_without_findings_labels_or_scripts_the_page_says_what_was_tested(visit, record, rows):
    rows = [dataclasses.replace(row, label=None, wrong=False, findings=[]) for row in rows[:20]]
    with visit(without_labels(record), rows, java_script_enabled=False) as page:
        assert page.inner_text("#findings h2") == "No findings"
        assert "Not tested: the data has no labels." in page.inner_text("#checks")
        assert "no labels" in page.inner_text("header")
        assert page.locator("#errors, #wrong-only, [href='#errors']").count() == 0
        assert page.locator(".row:visible").count() == len(rows)


def test_the_page_says_how_much_of_a_finding_and_of_the_errors_its_table_lacks(record, rows):
    finding = next(finding for finding in record.findings if finding.kind == "slice")
    shown = [row for row in rows if finding.id in row.findings][:3]
    html = render_audit(record, shown).decode()
    assert f"See 3 of its {len(finding.rows)} rows." in html
    assert f"with 3 of the {record.wrong} wrong ones" in html


@pytest.mark.parametrize("classes", [77, 5000])
def test_the_page_is_under_5_mb_with_long_texts_and_100_000_rows(record, rows, classes):
    # Each of these characters takes five bytes as HTML.
    record, *_ = with_errors(record, [str(n) + "&" * 80 for n in range(classes)], 100_000)
    words, one = 3000, rows[0]
    text = "&&& " * words
    account = dataclasses.replace(
        one.account,
        text=text,
        words=["&&&"] * words,
        offsets=[(4 * n, 4 * n + 3) for n in range(words)],
        scores=[1.0] * words,
    )
    long = dataclasses.replace(one, text=text, account=account)
    examples = [Example(text, "a", text + "1999", "b", 0)] * 3
    findings = [dataclasses.replace(record.findings[0], examples=examples)] * 20
    page = render_audit(dataclasses.replace(record, findings=findings), [long] * 100_000)
    assert len(page) < MOST_BYTES
    html = page.decode()
    assert html.count('class="row"') > html.count("The text goes on.") >= 10
    # What is too much to name is still counted.
    counts = re.findall(r"<li>.*? <b>([\d,]+)</b>", html)
    counts += re.findall(r"classes, with ([\d,]+) errors, do not fit", html)
    assert sum(int(count.replace(",", "")) for count in counts) == record.wrong


def marked(text, other):
    return [part for part, level in changes(text, other) if level]


def test_a_quote_shows_the_edit_wherever_it_is():
    long = " ".join(f"w{n}" for n in range(1000))
    for edited in (f"not {long}", long.replace("w500", "not w500"), f"{long} not"):
        assert marked(edited, long) == ["not"]
        assert marked(long, edited) == []
        assert sum(len(part) for part, _ in changes(edited, long)) < 500
    assert marked(join_pair(long, "it is not so"), join_pair(long, "it is so")) == ["not"]
    assert changes(join_pair(long, "it is so"), None)[0][0].endswith("… ‖ it is so")
    assert marked("A GOOD MEAL.", "a good meal.") == []


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (0, "0%"),
        (0.0003, "<0.1%"),
        (0.004, "0.4%"),
        (0.048, "4.8%"),
        (0.178, "18%"),
        (0.996, "99.6%"),
        (1, "100%"),
    ],
)
def test_a_rate_never_rounds_to_all_or_none(share, expected):
    assert rate(share) == expected


def test_a_narrow_interval_keeps_both_ends():
    assert span((0.0003, 0.0036)) == "<0.1% to 0.4%"
    assert span((0.0481, 0.0519)) == "4.8% to 5.2%"


def printed(capsys, record):
    print_audit(record)
    return " ".join(capsys.readouterr().out.split())


def test_the_terminal_puts_each_interval_and_control_beside_its_figure(capsys, record):
    rare = dataclasses.replace(
        record.findings[0], rate=0.001, interval=(0.0003, 0.0036), measure="of 2,000 rows"
    )
    controlled = dataclasses.replace(rare, control_rate=0.07, control="in the other rows")
    output = printed(capsys, dataclasses.replace(record, findings=[controlled]))
    figure = "0.1% of 2,000 rows (95% interval: <0.1% to 0.4%)"
    assert f"{rare.id} {rare.title} {figure} Control: 7% in the other rows" in output
    assert rare.advice in output
    assert f"wrong in {record.wrong} of 240 labelled rows" in output
    alone = dataclasses.replace(rare, control_rate=None)
    assert "Control" not in printed(capsys, dataclasses.replace(record, findings=[alone]))


def test_the_terminal_names_only_the_untested_that_could_apply(capsys, record):
    assert "three or more classes" not in printed(capsys, record)
    output = printed(capsys, unlabelled := without_labels(record))
    assert "No test found a fault." in output
    assert "Not tested (weak slices, label errors): the data has no labels." in output
    three = dataclasses.replace(unlabelled, class_names=("a", "b", "c"))
    assert "(confusions, weak slices, label errors)" in printed(capsys, three)
    assert "confusions" not in printed(
        capsys, dataclasses.replace(three, output=Output.MULTI_LABEL)
    )
    checks = [
        Check("shortcut", "all", "Not tested: audit.budget was spent.", Status.NOT_TESTED),
        Check("sensitivity", "typos", "Not tested: audit.budget was spent.", Status.NOT_TESTED),
    ]
    output = printed(capsys, dataclasses.replace(record, checks=checks))
    assert "Not tested (shortcuts, typos): audit.budget was spent." in output


def test_the_terminal_prints_users_text_as_text(capsys, record):
    text = "\x1b[2J\x07\x9b\u202e[bold]:smile:\r\nforged"
    fields = dict.fromkeys(("title", "measure", "control", "advice"), text)
    finding = dataclasses.replace(record.findings[0], control_rate=0.1, **fields)
    checks = [Check("sensitivity", text, "Not tested: audit.budget was spent.", Status.NOT_TESTED)]
    print_audit(dataclasses.replace(record, findings=[finding], checks=checks))
    output = capsys.readouterr().out
    assert not set("\x1b\x07\x9b\u202e\r") & set(output)
    assert output.count("[bold]:smile: forged") == 5
