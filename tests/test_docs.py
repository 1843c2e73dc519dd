"""The manual stays true: its links lead somewhere, and its cheap examples run."""

import re
from pathlib import Path

import pytest

import hiconcept_jax as hc
from hiconcept_jax.pipeline.config_files import load_settings
from hiconcept_jax.pipeline.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def python_example(page):
    return re.search(r"```python\n(.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL).group(1)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_overrides_exist(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", PAGES[page]):
        assert (page.parent / target).exists(), target
    assert set(re.findall(r"--config\.([a-z_.]+)=", PAGES[page])) <= set(Settings().flat())


def test_every_setting_and_public_name_is_documented():
    manual = " ".join(PAGES.values())
    names = [key.rpartition(".")[2] for key in Settings().flat()]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
    assert [name for name in hc.__all__ if f"`{name}`" not in PAGES[ROOT / "docs/api.md"]] == []


def test_the_research_example():
    variables = {}
    exec(python_example("api.md"), variables)
    assert variables["scores"].recovering_accuracy > 0.9
    assert variables["effects"].shape == (8, 200, 3)


def test_the_config_example(tmp_path):
    (tmp_path / "mine.py").write_text(python_example("settings.md"))
    assert load_settings(str(tmp_path / "mine.py"), {}).concepts.count == 20
