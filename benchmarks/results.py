"""Regenerates the tables and figures of docs/results.md.

    python benchmarks/results.py --data=DATA --workdir=runs/results [TABLE ...]

Without names it does them all, which takes many hours on two cores. Run again, it goes on where it
stopped; use a new --workdir after a change to the code. docs/results.md lists what DATA must hold.
It rewrites only what stands between a table's two marks, so reread the words around them.
"""

import argparse
import dataclasses
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import result_tables as tables

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
PRESETS = (
    *("imdb_full", "imdb_transformer", "imdb_t5", "imdb_llama", "imdb_lstm", "imdb_cnn"),
    *("imdb_small_bert", "ag_news", "ag_news_transformer", "ag_news_t5", "ag_news_llama"),
    *("ag_news_t5_finetuned", "toy"),
)
NO_ACCOUNT = "--config.account.tokens=0"  # It has its own tables.
PLANTED_SEEDS = {kind: range(10) for kind in tables.FAULTS} | {"word": range(10, 20)}


@dataclasses.dataclass(frozen=True)
class Work:
    """Runs each command once, and returns where its results are."""

    data: Path
    folder: Path
    python_for_peers: str

    @property
    def ag_news(self) -> Path:
        return self.data / "ag_news/ag_news_6600.csv"

    @property
    def banking(self) -> Path:
        return self.data / "banking77/train.csv"

    def once(self, name: str, *arguments: object, python: str = sys.executable) -> Path:
        """`{}` in an argument stands for the path that is returned."""
        out, done = self.folder / name, self.folder / f"{name}.done"
        if not done.exists():
            if out.is_file():
                out.unlink()  # The benchmarks add to their files, which would count a case twice.
            out.parent.mkdir(parents=True, exist_ok=True)
            line = [python, *(str(argument).replace("{}", str(out)) for argument in arguments)]
            print("Running", *line[1:], file=sys.stderr)
            subprocess.run(line, check=True)
            done.touch()
        return out

    def command(self, command: str, config: str, name: str, *flags: str) -> Path:
        return self.once(
            name, "-m", f"hiconcept_jax.{command}", f"--config={config}", "--workdir={}", *flags
        )

    def source(self, name: str) -> list[str]:
        return [f"--data={self.ag_news}"] if "ag_news" in name else []

    def compare(self, name: str, *flags: str) -> pd.DataFrame:
        return tables.read_cells(self.command("compare", f"compare/{name}", name, *flags))

    def on_ag_news(self, name: str) -> pd.DataFrame:
        return self.compare(name, *self.source("ag_news"))

    def picture(self, comparison: str, name: str, description: str) -> str:
        self.on_ag_news(comparison)
        shutil.copy(self.folder / comparison / name, PAGE.parent / "images" / name)
        return f"![{description}](images/{name})"

    def preset(self, name: str) -> Path:
        return self.command("train", name, f"train/{name}", NO_ACCOUNT, *self.source(name))

    def presets(self) -> str:
        return tables.presets({name: self.preset(name) for name in PRESETS})

    def on_cebab(self, config: str, name: str, rows: int, *flags: str) -> Path:
        settings = f"data.max_rows={rows} data.text_column=description data.label_column=none"
        source = f"--data={self.data / 'cebab/train_observational.json'}"
        return self.command(
            "train", config, name, source, NO_ACCOUNT, *_overrides(settings), *flags
        )

    def models(self) -> pd.DataFrame:
        return pd.concat([self.compare("imdb_models"), self.on_ag_news("ag_news_models")])

    def plain_likeness(self) -> pd.DataFrame:
        parts = []
        for data in ("imdb", "ag_news"):
            flags = f"--config.compare.configs={data}_t5,{data}_llama", *self.source(data)
            parts.append(self.command("compare", "compare/likeness", f"likeness_{data}", *flags))
        return pd.concat(map(tables.read_cells, parts))

    def mean_removal(self) -> str:
        names = "ag_news_transformer", "ag_news_t5", "ag_news_llama", "imdb_t5", "imdb_llama"
        flags = HERE / "mean_removal.py", f"--ag_news={self.ag_news}", "--results={}"
        return tables.by_name("Semi-NMF on", self.once("mean_removal.json", *flags, *names))

    def mean_ablation(self) -> str:
        grid = _overrides(
            "compare.methods=hiconcept,pca,ica,kmeans,semi_nmf,random scores.shapley_masks=0"
        )
        cells = [
            tables.read_cells(
                self.command("compare", name, f"ablated_{name}", *self.source(name), *grid)
            ).assign(case=name)
            for name in ("imdb", "ag_news")
        ]
        return tables.methods(pd.concat(cells), ("recovering_accuracy", "cace", "mean_ablation"))

    def banking_bert(self) -> Path:
        settings = f"finetune.base={SMALL_BERT} finetune.epochs=10 finetune.learning_rate=1e-3"
        flags = _overrides(f"{settings} model.max_length=48")
        return self.command("finetune", "custom", "banking_bert", f"--data={self.banking}", *flags)

    def many_classes(self) -> pd.DataFrame:
        flags = f"--model={self.banking_bert()}", f"--data={self.banking}"
        grid = _overrides("compare.methods=hiconcept,pca scores.shapley_masks=0")
        return tables.read_cells(self.command("compare", "custom", "banking", *flags, *grid))

    def accounts(self) -> dict[str, Path]:
        news = self.command("finetune", "ag_news", "ag_news_bert", *self.source("ag_news"))
        cases = {
            "CEBaB": [f"--model={SST2}", f"--cebab={self.data / 'cebab'}"],
            "IMDB": ["--config=imdb_full"],
            "AG-News": ["--config=ag_news", f"--model={news}", *self.source("ag_news")],
        }
        return {
            name: self.once(f"account/{name}.json", HERE / "account.py", "--results={}", *flags)
            for name, flags in cases.items()
        }

    def on_planted(
        self, name: str, script: str, *arguments: str, kinds: Iterable[str] = PLANTED_SEEDS
    ) -> pd.DataFrame:
        """Runs a script on each kind's cases, which are built first."""
        cases, parts = self.folder / "planted", []
        sources = f"--ag_news={self.ag_news}", f"--cebab={self.data / 'cebab/train_inclusive.json'}"
        python = self.python_for_peers if script == "audit_peers.py" else sys.executable
        for kind in kinds:
            seeds, which = PLANTED_SEEDS[kind], ("--kinds", kind, "--seeds")
            self.once(
                f"planted/{kind}", HERE / "planting.py", *sources, f"--out={cases}", *which, *seeds
            )
            seeds = seeds[1:2] if name == "giskard" else seeds  # It takes four minutes for a case.
            seeds = seeds[:2] if name == "repairs" else seeds
            flags = *arguments, f"--cases={cases}", "--results={}", *which, *seeds
            parts.append(self.once(f"{name}/{kind}.jsonl", HERE / script, *flags, python=python))
        return pd.concat(map(tables.read_lines, parts))

    def audits(self) -> str:
        found = [
            self.on_planted("audits", "audit.py"),
            self.on_planted("cleanlab", "audit_peers.py", "cleanlab"),
            self.on_planted("giskard", "audit_peers.py", "giskard"),
        ]
        return tables.audits(pd.concat(found))

    def known_faults(self) -> str:
        self.on_planted("audits", "audit.py", kinds=["rare", "word"])
        out, script = self.folder / "known", HERE / "known_faults.py"
        flags = f"--data={self.data}", f"--out={out}", f"--planted={self.folder / 'planted'}"
        self.once("known_sentiment", script, *flags, "reviews", "tweets")
        self.once("known_moderation", script, *flags, "moderation", "--seeds", 3, 4, 5)
        self.once("known_overlap", script, *flags, "overlap", "--seeds", 2, 3, 4)
        self.once("known_backdoors", script, *flags, "backdoors", "--seeds", *range(14))
        cases = "giskard", f"--cases={out}", "--results={}", "--known", "reviews", "moderation/4"
        peer = self.once(
            "known.jsonl", HERE / "audit_peers.py", *cases, python=self.python_for_peers
        )
        return tables.known_faults(*map(tables.read_lines, (out / "results.jsonl", peer)))

    def on_bag_of_words(self, run: str, audits: int) -> pd.DataFrame:
        sources = f"--ag_news={self.ag_news}", f"--cebab={self.data / 'cebab/train_inclusive.json'}"
        script = HERE / "faultless.py"
        return tables.read_lines(
            self.once(
                f"{run}.jsonl",
                script,
                run,
                *sources,
                "--results={}",
                "--seeds",
                *range(200, 200 + audits),
            )
        )

    def repairs(self) -> str:
        kinds = ("word", "number", "rare", "pair", "gender")
        self.on_planted("audits", "audit.py", kinds=kinds)
        return tables.repairs(self.on_planted("repairs", "repair.py", kinds=kinds))

    def cebab_words(self) -> Path:
        flags = _overrides("concepts.count=32 concepts.dead_below=0.001")
        return self.on_cebab("imdb_words", "words_CEBaB", 1000, *flags)

    def false_alarms(self) -> str:
        flags = f"--model={self.banking_bert()}", f"--data={self.banking}", NO_ACCOUNT
        banking = self.command(
            "train",
            "custom",
            "banking_pca",
            *flags,
            *_overrides("concepts.method=pca scores.shapley_masks=0"),
        )
        cases = {
            "SST-2 DistilBERT, CEBaB": (
                self.cebab_words(),
                "terrible;delicious;boring,dull;rude;amazing",
            ),
            "Two-layer BERT, AG-News": (
                self.preset("ag_news"),
                "iraq;microsoft;football;stocks,profit;nasa;olympic",
            ),
            "Two-layer BERT, Banking77": (banking, "salary;pin;atm;stolen,lost;refund;exchange"),
        }
        script = HERE / "random_words.py", "--results={}"
        found = {
            name: self.once(
                f"strings/{run.name}.json", *script, f"--workdir={run}", f"--words={words}"
            )
            for name, (run, words) in cases.items()
        }
        return tables.one_row_each("Model and data", found)

    def highlights(self) -> str:
        t5 = self.on_cebab("imdb_t5", "cebab_t5", 150)
        deberta = self.on_cebab("custom", "cebab_deberta", 300, f"--model={DEBERTA}")
        cases = {
            "`imdb_full`": (self.preset("imdb_full"), "--texts=24 --rules lrp rollout"),
            "`ag_news`": (self.preset("ag_news"), "--texts=100"),
            "`imdb_cnn`": (self.preset("imdb_cnn"), "--texts=60 --longest=128"),
            "Flan-T5-small on CEBaB": (t5, "--texts=30 --rules rollout"),
            "DeBERTa (PyTorch) on CEBaB": (deberta, "--texts=40 --longest=40"),
        }
        script = HERE / "highlights.py", "--results={}"
        found = {
            name: self.once(
                f"highlights/{run.name}.json", *script, f"--workdir={run}", *flags.split()
            )
            for name, (run, flags) in cases.items()
        }
        return tables.one_row_each("Run", found)

    def verified(self) -> dict[str, Path]:
        runs = {"IMDB": self.command("train", "imdb_words", "words_IMDB", NO_ACCOUNT)}
        runs["CEBaB"] = self.cebab_words()
        fewer = _overrides("verify.texts=200 verify.carriers=20")
        flags = {
            "IMDB": [f"--pairs={self.data / 'counterfactual_imdb/dev_paired.tsv'}"],
            "CEBaB": [f"--pairs={self.data / 'cebab/dev.json'}", *fewer],
        }
        for name, run in runs.items():
            unused = _overrides("verify.candidates=0 verify.seeds=0")
            command = "-m", "hiconcept_jax.verify", f"--workdir={run}"
            self.once(f"verify_{name}", *command, *flags[name], *unused)
        return runs

    def icace(self) -> str:
        flags = f"--workdir={self.cebab_words()}", f"--cebab={self.data / 'cebab'}"
        errors = self.once("icace.json", HERE / "cebab.py", *flags, "--results={}")
        return tables.by_name("Explainer", errors)


def _overrides(settings: str) -> list[str]:
    return [f"--config.{setting}" for setting in settings.split()]


_WITH_COHERENCE = (*tables.IMPACT, "c_npmi", "c_v")
TABLES: dict[str, Callable[[Work], str]] = {
    "account": lambda work: tables.account(work.accounts()),
    "audits": Work.audits,
    "known_faults": Work.known_faults,
    "faultless": lambda work: tables.faultless(work.on_bag_of_words("null", 6)),
    "power": lambda work: tables.power(work.on_bag_of_words("power", 10)),
    "repairs": Work.repairs,
    "presets": Work.presets,
    "seeds": lambda work: tables.ranges(work.compare("seeds")),
    "leaders": lambda work: tables.leaders(work.models(), work.plain_likeness()),
    "mean_removal": Work.mean_removal,
    "mean_ablation": Work.mean_ablation,
    "models": lambda work: tables.methods(work.models(), paper=tables.PAPER["models"]),
    "many_classes": lambda work: tables.methods(work.many_classes()),
    "insertion": lambda work: work.picture(
        "ag_news_models", "insertion.png", "Recovering accuracy as concepts are inserted"
    ),
    "toy": lambda work: tables.methods(
        work.compare("toy"), (*tables.IMPACT, "recovery"), tables.PAPER["toy"]
    ),
    "ablations": lambda work: tables.methods(
        work.on_ag_news("ablations"), paper=tables.PAPER["ablations"]
    ),
    "frontier_picture": lambda work: work.picture(
        "frontier", "frontier.png", "CACE against recovering accuracy and R², as λc grows"
    ),
    "layers": lambda work: tables.methods(work.on_ag_news("layers"), _WITH_COHERENCE),
    "counts": lambda work: tables.methods(work.on_ag_news("counts"), _WITH_COHERENCE),
    "run_times": lambda work: tables.fit_seconds(work.compare("run_times")),
    "verified": lambda work: tables.verified(work.verified()),
    "icace": Work.icace,
    "false_alarms": Work.false_alarms,
    "highlights": Work.highlights,
    "phrases": lambda work: tables.phrases(work.compare("phrases")),
}


def with_table(page: str, name: str, table: str) -> str:
    return MARKED.sub(lambda at: f"{at[1]}{table}\n{at[3]}" if at[2] == name else at[0], page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--python_for_peers", default=sys.executable, help="see audit_peers.py")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(TABLES):
        parser.error(f"no table is named {', '.join(sorted(unknown))}")
    work = Work(flags.data.absolute(), flags.workdir.absolute(), flags.python_for_peers)
    for name in flags.names or TABLES:
        table = TABLES[name](work)
        PAGE.write_text(with_table(PAGE.read_text("utf-8"), name, table), "utf-8")


if __name__ == "__main__":
    main()
