"""Reads `tests.json`."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require, require_choice
from hiconcept_jax.data.load import check_pairs
from hiconcept_jax.data.readers.json_files import without_repeats
from hiconcept_jax.trials.edit_tests import EditTest, EditTests


def read_tests(path: Path) -> list[EditTest]:
    """Reads a file that a person may have edited, in which a mistyped key must not pass unseen."""
    path = path / "tests.json" if path.is_dir() else path
    require(path.is_file(), f"No such file: {path}. Give the tests.json that audit wrote.")
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
        require(isinstance(document, dict), 'write {"tests": [...]} around the list of tests.')
        version = document.pop("format_version", files.FORMAT_VERSION)
        files.require_known_version({"format_version": version}, path)
        _require_known_keys(document, inspect.type_info(EditTests), "$")
        tests = msgspec.convert(document, EditTests).tests
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} holds no valid tests: {error}") from error
    for test in tests:
        check_pairs(enumerate(test.pairs), f"the test {test.title!r} in {path}")
    return tests


def _require_known_keys(value: Any, kind: inspect.Type, place: str) -> None:
    """msgspec refuses unknown keys only for its own structs, and not for dataclasses."""
    if isinstance(kind, inspect.UnionType):
        for option in kind.types:
            _require_known_keys(value, option, place)
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        for index, item in enumerate(value):
            _require_known_keys(item, kind.item_type, f"{place}[{index}]")
    elif isinstance(kind, inspect.DataclassType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for key, item in value.items():
            require_choice(f"key at `{place}`:", key, fields)
            _require_known_keys(item, fields[key], f"{place}.{key}")
