"""Reads `tests.json`."""

import dataclasses
import json
from pathlib import Path

import msgspec

from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.text.rewrites import Edit
from hiconcept_jax.trials.edit_tests import EditTest, EditTests


def read_tests(path: Path) -> list[EditTest]:
    """Reads a file that a person may have edited, in which a mistyped key must not pass unseen."""
    path = path / "tests.json" if path.is_dir() else path
    require(path.is_file(), f"No such file: {path}. Give the tests.json that audit wrote.")
    try:
        document = json.loads(path.read_bytes())
        tests = msgspec.convert(document, EditTests).tests
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} holds no valid tests: {error}") from error
    files.require_known_version({"format_version": files.FORMAT_VERSION} | document, path)
    for test in document["tests"]:
        edits = filter(None, [*test.get("prepare", ()), test.get("edit")])
        for given, kind in [(test, EditTest), *((edit, Edit) for edit in edits)]:
            for key in given:
                require_choice(f"key in {path}:", key, (f.name for f in dataclasses.fields(kind)))
    return tests
