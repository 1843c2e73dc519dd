"""A tiny project on disk, and commands run on it in this process."""

import csv
import dataclasses
import importlib
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from hiconcept_jax.app.directory import read_report
from hiconcept_jax.report.run_page import render_report
from tests.support.models import WORDS, write_tiny_classifier


def random_texts(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(4, 13))) for _ in range(count)]


def write_csv(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_csv(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_page(run):
    """Renders a run's page again from its files, which a test may have changed."""
    (run / "report.html").write_bytes(render_report(read_report(run)))
    return run / "report.html"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def command(name, *arguments):
    return importlib.import_module(f"hiconcept_jax.{name}").main([str(a) for a in arguments])


def named_flags(refusal):
    """Returns the flags with which a refusal says that its folder can be continued."""
    return shlex.split(refusal.partition("by adding: ")[2])


@dataclasses.dataclass
class Project:
    folder: Path

    @classmethod
    def create(cls, folder, rows=150, **model):
        write_tiny_classifier(folder / "model", **model)
        names = model.get("class_names", ("negative", "positive"))
        labelled = [(text, names[i % len(names)]) for i, text in enumerate(random_texts(rows))]
        write_csv(folder / "texts.csv", ["text", "label"], labelled)
        return cls(folder)

    def flags(self, **overrides):
        """Write `concepts__count=3` for `--config.concepts.count=3`."""
        settings = {
            "model__name": self.folder / "model",
            "data__source": self.folder / "texts.csv",
            "cache_dir": self.folder / "cache",
            "concepts__count": 4,
            "concepts__steps": 400,
            "concepts__causal_weight": 4,  # One fit. -1 chooses among twelve.
            **overrides,
        }
        flags = [f"--config.{key.replace('__', '.')}={value}" for key, value in settings.items()]
        return ["--config=custom", *flags]

    def train(self, workdir="run", **overrides):
        return command("train", f"--workdir={self.folder / workdir}", *self.flags(**overrides))

    def stores(self):
        return sorted((self.folder / "cache" / "stores").iterdir())


def approx_json(value):
    """Equals JSON that differs only by rounding, as when rows are run in other batches."""
    if isinstance(value, dict):
        return {key: approx_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approx_json(item) for item in value]
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value
