"""The results of `check`: in the terminal, as JUnit XML, and as a page."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from rich.text import Text

from hiconcept_jax.audit.check_record import CheckRecord
from hiconcept_jax.audit.model_diff import Diff
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.base.printing import printable
from hiconcept_jax.report.audit_wording import span
from hiconcept_jax.report.console import console
from hiconcept_jax.report.differences import changes
from hiconcept_jax.report.pages import render_page
from hiconcept_jax.text.excerpts import clip, counted, rate
from hiconcept_jax.trials.edit_tests import EditResult
from hiconcept_jax.trials.standards import STANDARDS

_MOVES, _CLASSES, _WORDS = 4, 5, 6
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def print_check(record: CheckRecord) -> None:
    screen = console()
    for place, test in enumerate(record.tests):
        screen.print(Text(_plain(_heading(test)), "bold" if test.passed else "bold red"))
        for line in _details(record, place, examples=0 if test.passed else 2):
            screen.print("  " + _plain(line))
    for line in _closing(record):
        screen.print(_plain(line))


def summary_lines(record: CheckRecord) -> Iterator[str]:
    yield from map(_plain, [*map(_heading, record.tests), *_closing(record)])


def junit_xml(record: CheckRecord) -> str:
    cases = [
        (test.name, test.passed, [test.summary, *_details(record, place, len(test.examples))])
        for place, test in enumerate(record.tests)
    ]
    if record.diff and record.diff.accuracy:
        lines = list(_overview(record, record.diff))
        cases.append(("no worse than the old model", not record.diff.is_worse, lines[1:]))
    failures = sum(not passed for _, passed, _ in cases)
    counts = {"tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="hiconcept check")
    taken = set[str]()  # CI services merge the cases of one name, and may so hide a failure.
    for place, (name, passed, lines) in enumerate(cases):
        name = _plain(name)
        while name in taken:
            name += f" (test {place + 1})"
        taken.add(name)
        case = ElementTree.SubElement(suite, "testcase", classname=_plain(record.model), name=name)
        note = ElementTree.SubElement(case, "system-out" if passed else "failure")
        note.text = "\n".join(map(_plain, lines))
        if not passed:
            note.set("message", _plain(lines[0]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def render_check(
    record: CheckRecord, verdict: tuple[str, ...] = (), repaired: bool = True
) -> bytes:
    """Returns the page. `verdict` holds sentences to open it with."""
    tests = [(test, list(_figures(record, place))) for place, test in enumerate(record.tests)]
    return render_page(
        "check",
        ("page.css", "page.js"),
        check=record,
        run=record,
        verdict=verdict,
        repaired=repaired,
        tests=sorted(tests, key=lambda one: one[0].passed),
        overview=list(_overview(record, record.diff)) if record.diff else [],
        level=STANDARDS.level,
    )


def _plain(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(re.sub("[\t\n\r]+", " ", text)))


def _heading(test: EditResult) -> str:
    return f"{'PASS' if test.passed else 'FAIL'} {test.name}: {test.summary}"


def _figures(record: CheckRecord, place: int) -> Iterator[str]:
    test, by_value = record.tests[place], record.output is Output.REGRESSION
    low, high = test.shift_interval
    yield (
        f"{'The value' if by_value else test.label} moves by {test.shift:+.2f}"
        f"{'' if by_value else ' in log-odds'} ({low:+.2f} to {high:+.2f})"
        + ("." if test.control_shift is None else f"; control {test.control_shift:+.2f}.")
    )
    if test.moves:
        moves = [f"{m['from'] or 'none'} → {m['to'] or 'none'} {m['count']:,}" for m in test.moves]
        more = f"; and {len(moves) - _MOVES} more kinds" * (len(moves) > _MOVES)
        yield f"Moves: {'; '.join(moves[:_MOVES])}{more}."
    if record.diff:
        old = record.diff.old_tests[place]
        yield f"The old model {'passes' if old.passed else 'fails'}: {old.summary}"


def _details(record: CheckRecord, place: int, examples: int) -> Iterator[str]:
    test = record.tests[place]
    control = "" if test.control_rate is None else f"; control {rate(test.control_rate)}"
    yield f"Flips: {rate(test.rate)} (95% interval: {span(test.interval)}){control}."
    yield from _figures(record, place)
    for one in test.examples[:examples]:
        before, after = (
            clip("".join(part for part, _ in changes(text or "", other)), 400)
            for text, other in ((one.text, one.edited), (one.edited, one.text))
        )
        unit = "Pair" if test.control_rate is None else "Row"
        yield f"{unit} {one.row}: {before} → {one.predicted}"
        yield f"  edited: {after} → {one.predicted_edited}"


def _overview(record: CheckRecord, diff: Diff) -> Iterator[str]:
    way = "crossed the median" if diff.value_change else "changed"
    yield f"{len(diff.changed):,} of {counted(record.rows, 'prediction')} {way}."
    if diff.value_change:
        yield "The value moved by {:+.3g} on average, and by {:+.3g} at most.".format(
            *diff.value_change
        )
    if accuracy := diff.accuracy:
        way = "rose" if accuracy.new > accuracy.old else "fell"
        yield (
            f"{counted(accuracy.fixed, 'row')} fixed, and {accuracy.broken:,} broken. Accuracy was "
            f"{accuracy.old:.1%} and is {accuracy.new:.1%}: "
            + (f"it {way}" if accuracy.p_value <= STANDARDS.level else "chance could explain that")
            + f" (p = {accuracy.p_value:.2g})."
            + " The new model is worse, in all or in a class, so the check fails." * diff.is_worse
        )
    for word, names in (("passing", diff.newly_passing), ("failing", diff.newly_failing)):
        if names:
            yield f"Newly {word}: {'; '.join(names)}."


def _closing(record: CheckRecord) -> Iterator[str]:
    if diff := record.diff:
        yield f"Against {record.old_model}:"
        yield from (f"  {line}" for line in _overview(record, diff))
        for one in sorted(diff.classes, key=lambda one: -abs(one.fixed - one.broken))[:_CLASSES]:
            yield (
                f"  {one.label}: {one.old:.0%} → {one.new:.0%} right ({one.fixed} fixed, "
                f"{one.broken} broken; p = {one.p_value:.2g})."
            )
        if words := [f"{w.word} {w.old:.0%} → {w.new:.0%}" for w in diff.words[:_WORDS]]:
            yield f"  Share of a text's relevance: {', '.join(words)}."
    if record.tests:
        passed = sum(test.passed for test in record.tests)
        yield f"{passed} of {counted(len(record.tests), 'test')} passed."
    if record.diff and record.diff.is_worse:
        yield "FAIL: the new model is significantly worse on the labels."
