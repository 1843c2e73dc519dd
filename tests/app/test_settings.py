import re
import subprocess
import sys

import numpy as np
import pytest

from hiconcept_jax import UserError
from hiconcept_jax.app.config_files import load_settings, plan_cells, presets
from tests.support.runs import command


@pytest.mark.parametrize("name", presets())
def test_presets_load_from_any_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_name = load_settings(name, {"seed": "3"})
    assert by_name.seed == 3
    assert by_name == load_settings(f"configs/{name}.py", {"seed": "3"})


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("concepts.threshold", ".5", 0.5),
        ("concepts.learning_rate", np.float32(0.25), 0.25),
        ("concepts.learning_rate", 1, 1.0),
        ("seed", "03", 3),
        ("seed", np.int64(3), 3),
        ("concepts.tempered", "False", False),
        ("concepts.tempered", 0, False),
        ("compare.seeds", [1, 2], ("1", "2")),
        ("data.text_column", 2, "2"),
        ("data.hub_split", None, "train"),
        ("data.max_rows", None, 0),
    ],
)
def test_a_value_takes_its_settings_type(key, given, expected):
    found = load_settings("imdb", {key: given}).flat()[key]
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [
        ("seed", "1.5", "seed must be a whole number"),
        ("seed", True, "seed must be a whole number"),
        ("concepts.tempered", "maybe", "true or false"),
        ("compare.seeds", 3, "must be a list"),
        ("concepts.count", 1, r"^concepts.count must be from 2 to 4096, not 1\.$"),
    ],
)
def test_a_wrong_value_is_named(key, given, message):
    with pytest.raises(UserError, match=message):
        load_settings("custom", {key: given})


@pytest.mark.parametrize("none", [None, "None"])
def test_no_cache_dir_means_the_usual_one(none, monkeypatch, tmp_path):
    monkeypatch.setenv("HICONCEPT_CACHE_DIR", str(tmp_path))
    assert load_settings("custom", {"cache_dir": none}).cache == tmp_path


@pytest.mark.parametrize(
    "change", ["model.name=other", "model.prompt={text} was", "model.label_words=sad,glad,so-so"]
)
def test_a_presets_bias_stays_with_its_model_prompt_and_words(change, tmp_path):
    key, value = change.split("=")
    assert load_settings("imdb_llama", {"model.label_words": "bad,good"}).model.label_bias
    assert not load_settings("imdb_llama", {key: value}).model.label_bias
    settings = load_settings("imdb_llama", {}).replace({"compare.variants": ("", change)})
    cells = plan_cells(settings, {})
    assert {(c.case, bool(c.settings.model.label_bias)) for c in cells} == {
        ("", True),
        (change, False),
    }


def test_a_bias_of_ones_own_stays(tmp_path):
    given = {"model.name": "other", "model.label_bias": "5.5,4.0"}
    assert load_settings("imdb_llama", given).model.label_bias == ("5.5", "4.0")
    start = "import hiconcept_jax as hc\ndef get_config():\n c = hc.preset('imdb_llama')\n"
    for line, kept in (("c.model.label_bias = ('1', '2')", ("1", "2")), ("pass", ())):
        (tmp_path / "mine.py").write_text(f"{start} c.model.name = 'other'\n {line}\n return c")
        assert load_settings(str(tmp_path / "mine.py"), {}).model.label_bias == kept


def test_a_typo_in_a_config_file_is_located(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import hiconcept_jax as hc\n"
        "def get_config():\n"
        "    config = hc.default_config()\n"
        "    config.concepts.cont = 3\n"
    )
    with pytest.raises(UserError, match=r"line 4.*cont"):
        load_settings(str(path), {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--config is required"),
        (["--config=imbd"], "Did you mean 'imdb'"),
        (["--config=imdb", "--workdri=x"], "Did you mean 'workdir'"),
        (["--config=imdb", "--config.seed", "3"], "equals sign"),
        (["--config=imdb", "extra"], "Unexpected 'extra'"),
        (["--config=imdb", "--config.concepts.learning_rate=nan"], "finite"),
    ],
)
def test_bad_flags(arguments, message, capsys):
    assert command("train", *arguments) == 2
    assert message in capsys.readouterr().err


def test_help_and_settings_errors_do_not_wait_for_jax():
    program = (
        "import sys; from hiconcept_jax import cli, train; cli.main();"
        "train.main(['--config=imdb', '--config.seed=-1']); sys.exit('jax' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0
    assert "extract" in result.stdout and "seed must be" in result.stderr


@pytest.mark.parametrize("name", presets())
def test_a_preset_imports_only_public_names(name):
    imports = re.findall(r"^(?:from|import) (hiconcept_jax\S*)", presets()[name].read_text(), re.M)
    assert set(imports) == {"hiconcept_jax"}
