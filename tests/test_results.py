"""The scripts behind the docs' figures."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("results")


def test_every_table_of_figures_and_every_picture_is_generated(results):
    page = results.PAGE.read_text("utf-8")
    assert sorted(mark[1] for mark in results.MARKED.findall(page)) == sorted(results.TABLES)
    assert not re.search(r"^\|.*\d\.\d\d.*\|$|^!\[", results.MARKED.sub("", page), re.MULTILINE)
    emptied = results.with_table(page, "seeds", r"\1 new")
    assert "-->\n\\1 new\n<!--" in emptied and emptied.count("<!--") == page.count("<!--")


@pytest.mark.parametrize(("rival_accuracy", "leads"), [(0.96, "**yes**"), (0.97, "no")])
def test_a_stronger_baseline_counts_only_if_it_is_faithful(results, rival_accuracy, leads):
    columns = ["case", "method", *results.tables.IMPACT]
    ours = [["a", "hiconcept", 0.99, 0.6, 0.1, 0.1, 0.1], ["a", "random", 0.5, 0.1, 0.3, 0.3, 0.01]]
    plain = [["a", "pca", rival_accuracy, 0.9, 0.05, 0.2, 0.1]]
    table = results.tables.leaders(*(pd.DataFrame(rows, columns=columns) for rows in (ours, plain)))
    assert table.endswith(f"| 10× | {leads} |")


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_memory_benchmark_fits_a_store(tmp_path):
    line = sys.executable, "benchmarks/memory.py", f"--workdir={tmp_path}", "--gigabytes=0.01"
    printed = subprocess.run(line, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "20,000 rows" in printed and float(printed.split()[-1]) > 0.8
