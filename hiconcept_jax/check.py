"""Tests a classifier by editing texts, and compares it with an older one."""

import dataclasses
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hiconcept_jax.base.errors import UserError, local_path, require
from hiconcept_jax.base.printing import print_json
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax

if TYPE_CHECKING:
    from hiconcept_jax.trials.edit_tests import EditTest


def _check(call: Call) -> int:
    """Runs edit tests on every row, and fits nothing. The exit status is 1 if one fails.

    Each test's flag may be repeated. With --against, none is needed."""
    start_jax(settings := call.settings())
    from hiconcept_jax.app.checking import Checks, check, open_named, open_old
    from hiconcept_jax.app.opening import locate_model
    from hiconcept_jax.base import files
    from hiconcept_jax.models.given import GivenModel
    from hiconcept_jax.report.check_output import print_check

    flags, tests = call.flags, list(_tests(call))
    require(
        tests or flags.against or not flags.tests,
        "The file holds no test, and so nothing was checked. Add one, or give --against.",
    )
    junit = flags.junit and local_path("--junit", flags.junit)
    html = flags.html and local_path("--html", flags.html)
    new = open_named(settings, GivenModel(locate_model(settings)), cached=True)
    old = open_old(settings, GivenModel(flags.against), new, cached=True) if flags.against else None
    checks = Checks(check(settings, new, old, tests))
    for path, render in ((junit, checks.to_junit), (html, checks.to_html)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_bytes(path, render().encode(errors="replace"))
    print_json(checks.to_json()) if flags.json else print_check(checks.record)
    return int(not checks.passed)


def _tests(call: Call) -> Iterator["EditTest"]:
    from hiconcept_jax import edits
    from hiconcept_jax.app.sources import read_other
    from hiconcept_jax.data.load import pairs_by_row
    from hiconcept_jax.trials.edit_tests import EditTest

    flags = call.flags
    expected: dict[str, Any] = {"toward": flags.toward}
    if flags.max_rate is not None:
        try:
            expected["max_rate"] = float(flags.max_rate)
        except ValueError:
            raise UserError(
                f"--max_rate takes a share such as 0.05, not {flags.max_rate!r}."
            ) from None
    edited = flags.swap or flags.insert or flags.delete
    require(edited or not flags.field, "--field needs --swap, --insert or --delete.")
    require(
        edited or flags.pairs or (flags.toward is None and flags.max_rate is None),
        "--toward and --max_rate are for --swap, --insert, --delete and --pairs. A test in a file "
        "has its own.",
    )
    for swap in flags.swap:
        require(swap.count(":") == 1, f"Write --swap=OLD:NEW with one colon, not {swap!r}.")
        old, new = swap.split(":")
        yield edits.swap(_listed(old), new, field=flags.field, **expected)
    for words in flags.insert:
        yield edits.insert(words, field=flags.field, **expected)
    for words in flags.delete:
        yield edits.delete(_listed(words), field=flags.field, **expected)
    for path in flags.pairs:
        own = call.settings().data
        given = dataclasses.replace(type(own)(), pair_column=own.pair_column)
        pairs = read_other(pairs_by_row, path, given, own)
        yield EditTest(f"pairs in {Path(path).name}", pairs=tuple(pairs), **expected)
    for path in flags.tests:
        yield from edits.load(path)


def _listed(words: str) -> list[str]:
    """Splits at commas, but not at one that is itself the word, or that stands in a number."""
    phrases = re.findall(r"(?:(?<![\w.])\d{1,3}(?:,\d{3})+(?!\d)|[^,])+", words)
    return [phrase for phrase in phrases if phrase.strip()] or [words]


main = Command(
    _check,
    {
        **SOURCE_FLAGS,
        "against": "An old model to compare with.",
        "field": "The column of a sentence pair that the edits keep to.",
        "toward": "Expects a move toward this class, and not that nothing changes.",
        "max_rate": "The share of texts that may fail a test. Default: 0.05.",
        "junit": "A file for the results as JUnit XML.",
        "html": "A file for the results as a page.",
        "config": f"Optional. {CONFIG_HELP}",
    },
    {"json": "Prints the results as one JSON object."},
    {
        "swap": "OLD:NEW, such as he:she. OLD may list several, with commas.",
        "insert": "A word or a phrase to put into each text.",
        "delete": "A word or a phrase to take out, or several with commas.",
        "pairs": "A file of original and edited texts.",
        "tests": "An audit's tests.json.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
