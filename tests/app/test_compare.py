import statistics

import pytest

from hiconcept_jax.app import training
from hiconcept_jax.app.config_files import load_settings, plan_cells
from hiconcept_jax.core import scoring
from tests.support.runs import Project, command, read_csv, read_json


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("compare"))


def compare(project, folder, **overrides):
    return command("compare", f"--workdir={folder}", *project.flags(**overrides))


def test_a_grid_survives_a_failed_cell_and_resumes(project, tmp_path, monkeypatch, capsys):
    grid = {"compare__methods": "pca,kmeans", "compare__seeds": "0,1"}
    grid |= {"compare__sweep": "concepts.count", "compare__values": "4,40"}
    assert compare(project, tmp_path, **grid) == 2  # 32 dimensions have no 40 components.
    assert "2 of 8 cells failed" in capsys.readouterr().err
    cells = read_csv(tmp_path / "cells.csv")
    assert [bool(cell["error"]) for cell in cells] == [False] * 4 + [True] * 2 + [False] * 2
    [_, kmeans, _] = read_csv(tmp_path / "results.csv")
    caces = [float(cell["cace"]) for cell in cells[2:4]]
    assert float(kmeans["cace_mean"]) == pytest.approx(statistics.mean(caces))
    assert float(kmeans["cace_sd"]) == pytest.approx(statistics.stdev(caces))
    assert f"{statistics.mean(caces):.3f} $\\pm$" in (tmp_path / "results.tex").read_text()
    assert {path.stem for path in tmp_path.glob("*.png")} == {"insertion", "frontier", "sweep"}
    assert len(project.stores()) == 1

    monkeypatch.setattr(training, "fit", None)
    assert compare(project, tmp_path, **grid | {"compare__values": "4"}) == 0
    assert read_csv(tmp_path / "cells.csv") == cells[:4]
    assert compare(project, tmp_path, **grid, concepts__steps=7) == 2
    assert "different run" in capsys.readouterr().err


def test_a_value_that_every_cell_replaces_is_no_change(project, tmp_path, monkeypatch):
    grid = {"compare__methods": "pca", "compare__seeds": "0"}
    grid |= {"compare__variants": "model.max_length=32"}
    assert compare(project, tmp_path, **grid, model__max_length=256) == 0
    monkeypatch.setattr(training, "fit", None)
    assert compare(project, tmp_path, **grid, model__max_length=64) == 0


def test_a_mistake_in_the_grid_is_found_before_any_work(project, tmp_path, capsys):
    assert compare(project, tmp_path / "out", compare__methods="pca,kmaens") == 2
    assert "Did you mean 'kmeans'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_floors_choose_the_strongest_weight_that_keeps_them(project, monkeypatch):
    reached = iter([(0.9, 0.9), (0.99, 0.1), (0.99, 0.9)])
    monkeypatch.setattr(scoring, "faithfulness", lambda *_: next(reached))
    floors = {"concepts__min_recovering_accuracy": 0.95, "concepts__min_explained_variance": 0.5}
    assert project.train("floors", concepts__causal_weight=8, **floors) == 0
    assert project.train("plain", concepts__causal_weight=2) == 0
    chosen, plain = (
        read_json(project.folder / name / "metrics.json") for name in ("floors", "plain")
    )
    assert chosen == plain


def test_an_override_reaches_the_inner_configs_even_at_its_default():
    overrides = {"data.max_rows": "0"}
    cells = plan_cells(load_settings("compare/imdb_models", overrides), overrides)
    assert {cell.settings.data.max_rows for cell in cells} == {0}
    assert len({cell.settings.model.max_length for cell in cells}) > 1


@pytest.mark.parametrize("name", ["train", "compare"])
def test_a_workdir_may_start_with_a_tilde(project, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    flags = project.flags(compare__methods="pca", compare__seeds="0")
    assert command(name, "--workdir=~/out", *flags) == 0
    assert (tmp_path / "out").is_dir() and not (tmp_path / "~").exists()


OWN_METHOD = """
import jax.numpy as jnp

class Coordinates:
    def __init__(self, count, width):
        self.count, self.directions = count, jnp.eye(count, width)
    def encode(self, values):
        return values @ self.directions.T
    def decode(self, codes):
        return codes @ self.directions

def fit(key, activations, head, count):
    return Coordinates(COUNT, activations.shape[1])
"""


def test_an_own_method_is_compared_and_fitted_anew_when_it_changes(project, tmp_path, capsys):
    method, explained = f"{tmp_path / 'mine.py'}:fit", []
    for count in ("count", "activations.shape[1]"):
        (tmp_path / "mine.py").write_text(OWN_METHOD.replace("COUNT", count))
        assert compare(project, tmp_path / "out", compare__methods=method, compare__seeds="0") == 0
        explained.append(float(read_csv(tmp_path / "out/cells.csv")[0]["explained_variance"]))
    assert explained[0] < 0.9 and explained[1] == pytest.approx(1)
    assert project.train("own", concepts__method=method) == 2
    assert "Give it to compare" in capsys.readouterr().err
