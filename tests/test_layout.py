"""The rules of docs/architecture.md that the import check cannot see."""

import ast
import re
from pathlib import Path

import hiconcept_jax as hc

PACKAGE = Path(hc.__file__).parent


def test_only_the_outer_folders_take_the_whole_settings():
    takers = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.arg)
        and node.annotation
        and re.search(r"\bSettings\b", ast.unparse(node.annotation))
    }
    assert takers == {"app", "cli"}
