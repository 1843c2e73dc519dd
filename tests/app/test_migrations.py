import json
import tarfile
from pathlib import Path

import pytest

from hiconcept_jax.app.migrations import migrated
from hiconcept_jax.app.settings import Settings, flatten
from tests.support.runs import Project, command, named_flags, read_csv, read_json, write_csv


@pytest.mark.parametrize(
    ("archive", "name"),
    [
        ("format_1", "pooled/settings.json"),
        ("format_1", "table/comparison.json"),
        ("format_1", "classifier/finetune.json"),
        ("format_1_audits", "labelled/settings.json"),
    ],
)
def test_every_setting_is_written_out_and_none_is_changed(archive, name):
    with tarfile.open(Path(__file__).parents[1] / f"compatibility/{archive}.tar.xz") as files:
        stored = json.load(files.extractfile(f"./{name}"))
    before, after = flatten(stored["settings"]), flatten(migrated(stored)["settings"])
    assert after.keys() == Settings().flat().keys()
    changed = {key for key in before if after.get(key) != before[key]} - {"data.split_column"}
    assert changed == {"concepts.impact_weight", "concepts.distinctness_weight"}
    assert migrated(migrated(stored)) == migrated(stored)


def test_a_run_that_ignored_a_split_and_misread_polish_keeps_its_rows(tmp_path, capsys):
    project, run = Project.create(tmp_path, rows=60), tmp_path / "run"
    path = tmp_path / "texts.csv"
    rows = [
        (f"{row['text']} bardzo słaby film, szkoda pieniędzy", ("train", "test")[i % 2])
        for i, row in enumerate(read_csv(path))
    ]
    write_csv(path, ["text", "split"], rows)
    path.write_bytes(path.read_text("utf-8").encode("cp1250"))
    quick = {"concepts__method": "pca", "account__tokens": 0}
    assert project.train(**quick, data__split_column="none", data__encoding="cp1252") == 0
    header, predictions = read_json(run / "settings.json"), read_csv(run / "predictions.csv")
    header["settings"]["data"] |= {"split_column": "", "encoding": ""}
    del header["settings"]["data"]["fallback_encoding"]
    (run / "settings.json").write_text(json.dumps(header | {"format_version": 1}))

    brief = [f"--config.verify.{value}" for value in ("seeds=0", "candidates=0", "texts=12")]
    assert command("verify", f"--workdir={run}", *brief) == 0
    assert project.train(**quick) == 2
    flags = named_flags(capsys.readouterr().err)
    assert flags == ["--config.data.split_column=none", "--config.data.fallback_encoding=cp1252"]
    assert command("train", f"--workdir={run}", *project.flags(**quick), *flags) == 0
    assert read_csv(run / "predictions.csv") == predictions
