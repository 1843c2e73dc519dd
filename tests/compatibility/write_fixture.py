"""Writes what this version stores, for every later version to open.

    python -m tests.compatibility.write_fixture

Run it once for each new format version. It writes the archives that are missing, and never
replaces one: those are the promise.
"""

import contextlib
import io
import itertools
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import jax
import numpy as np

import hiconcept_jax as hc
from hiconcept_jax.base.files import FORMAT_VERSION
from hiconcept_jax.concepts import tcvae
from hiconcept_jax.concepts.methods import METHODS
from hiconcept_jax.networks.checkpoints import save_module
from tests.support.arrays import clustered
from tests.support.runs import Project, command, read_csv, read_json, write_csv
from tests.support.trigger import write_faulty

HERE = Path(__file__).parent
TEXT = "the film was not very good but i loved the music"
BASE = ["--config=custom", "--config.data.source=texts.csv", "--config.cache_dir=cache"]
FIT = [*BASE, "--config.model.name=model", "--config.concepts.count=4"]
FIT += ["--config.concepts.steps=200", "--config.concepts.hidden_width=8"]
TINY = [f"--config.finetune.sizes.{size}=4" for size in ("width", "hidden_width", "depth")]
VERIFY = [f"--config.verify.{name}" for name in ("seeds=0", "candidates=5", "carriers=10")]
# By the folder that each writes. They are saved in the archive, and repeated on it.
COMMANDS = {
    "pooled": ["train", *FIT],
    "words": ["train", *FIT, "--config.concepts.method=grounded", "--config.model.layer=1"],
    "table": ["compare", *FIT, "--config.compare.methods=pca", "--config.compare.seeds=0"],
    "classifier": ["finetune", *BASE, "--config.finetune.architecture=transformer", *TINY],
    "study": ["study", "--conditions=pooled", "--questions=4"],
}
ACCOUNT = ["--config.account.count=2", "--config.account.tokens=600", "--config.cache_dir=cache"]
LABELLED = ["--model=model", "--data=labelled.csv", *ACCOUNT]
AUDIT_COMMANDS = {
    "labelled": ["audit", *LABELLED, "--config.audit.budget=5000"],
    "accounted": ["train", *LABELLED, *FIT[-3:]],
    "repaired": [
        *("repair", "--workdir=audit", "--findings=shortcut-1", "--model=model"),
        *("--data=texts.csv", "--config.finetune.epochs=4"),
    ],
}


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert command(*arguments) == 0
    return output.getvalue()


def write_runs():
    Project.create(Path(), rows=60, width=8)
    for folder, arguments in COMMANDS.items():
        printed(*arguments, f"--workdir={folder}")
    printed("verify", "--workdir=words", *VERIFY)
    answer = {"item": 0, "condition": 1, "choice": 0, "confidence": 3, "seconds": 2}
    sheet = {"study": read_json("study/study.json")["id"], "participant": 1, "answers": [answer]}
    Path("answers.json").write_text(json.dumps({"format_version": FORMAT_VERSION, **sheet}))

    explain = ["explain", f"--text={TEXT}", "--json", "--config.model.name=model"]
    by_words = ["--config=custom", "--config.model.name=classifier", "--method=leave_one_out"]
    explanations = [[*explain, f"--workdir={run}"] for run in ("pooled", "words")]
    explanations.append([*explain[:-1], *by_words])
    record = {
        "commands": COMMANDS,
        "explanations": [(call, json.loads(printed(*call))) for call in explanations],
    }
    Path("expected.json").write_text(json.dumps(record, indent=1))
    write_methods()


def write_methods():
    values, head = clustered(rows=60)
    effects, tcvae._WIDTH = {}, 8  # Its usual layers would be most of the archive.
    for method in METHODS:
        concepts = hc.fit(jax.random.key(0), values, head, method, 4, steps=40, hidden_width=8)
        save_module(Path("methods", method), concepts)
        effects[method] = hc.removal_effects(concepts, head, values[:6])
    np.savez("methods.npz", values=values[:6], weight=head.weight, bias=head.bias, **effects)


def write_audits():
    """An audit, a repair, and a run with an account and a choice among fits."""
    write_faulty(Path())
    texts = [row["text"] for row in read_csv("texts.csv")[:100]]
    labels = itertools.cycle(["negative", "positive"])
    write_csv("labelled.csv", ["text", "label"], zip(texts, labels, strict=False))
    for folder, arguments in AUDIT_COMMANDS.items():
        printed(*arguments, f"--out={folder}" if folder == "repaired" else f"--workdir={folder}")
    explain = ["explain", f"--text={TEXT}", "--json", "--model=model"]
    calls = [[*explain, f"--workdir={folder}"] for folder in ("audit", "labelled", "accounted")]
    record = {
        "commands": AUDIT_COMMANDS,
        "explanations": [(call, json.loads(printed(*call))) for call in calls],
    }
    Path("expected.json").write_text(json.dumps(record, indent=1))
    write_methods()


def tidy():
    for name in ("compiled", "tokenizers", "file_hashes"):  # Rebuilt whenever they are missing.
        shutil.rmtree(Path("cache", name), ignore_errors=True)
    for path in [*Path().glob("table/*.png"), *Path().rglob(".lock")]:
        path.unlink()
    for path in [*Path().glob("*/*.json"), *Path().rglob("commit_success.txt")]:
        path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    for ending, write in (("", write_runs), ("_audits", write_audits)):
        if (archive := HERE.absolute() / f"format_{FORMAT_VERSION}{ending}.tar.xz").exists():
            print(f"{archive.name} stays as it is. Raise FORMAT_VERSION for a new format.")
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write()
            tidy()
            with tarfile.open(archive, "x:xz") as file:
                file.add(".", filter=anonymous)
