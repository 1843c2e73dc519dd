"""A bucket's URL is refused, since a Path would turn it into a local folder named "gs:"."""

from pathlib import Path

import pytest

import hiconcept_jax as hc
from hiconcept_jax.base.errors import local_path
from tests.support.runs import command

URL = "gs://bucket/run"
SOURCES = ["--model=model", "--data=texts.csv"]


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()  # So that it is never taken for a Hub id.
    yield
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("name", "flags", "what"),
    [
        ("train", [*SOURCES, f"--workdir={URL}"], "--workdir"),
        ("audit", [*SOURCES, f"--config.cache_dir={URL}"], "cache_dir"),
        ("repair", ["--workdir=run", f"--out={URL}"], "--out"),
        ("check", [*SOURCES, "--swap=a:b", f"--junit={URL}"], "--junit"),
    ],
)
def test_a_command_refuses_it(capsys, name, flags, what):
    assert command(name, *flags) == 2
    assert f"{what} must be a path, and {URL} is a URL" in capsys.readouterr().err


@pytest.mark.parametrize("run", [hc.run_concepts, hc.run_audit])
def test_python_refuses_it(monkeypatch, run):
    with pytest.raises(hc.UserError, match="workdir must be a path"):
        run("model", ["a text"], workdir=Path(URL))
    monkeypatch.setenv("HICONCEPT_CACHE_DIR", URL)
    with pytest.raises(hc.UserError, match="cache_dir must be a path"):
        run("model", ["a text"], workdir="run")


@pytest.mark.parametrize("path", ["C:/runs", "runs/12:30/a", "./gs:/bucket/run"])
def test_other_colons_are_kept(path):
    assert local_path("workdir", path) == Path(path)
