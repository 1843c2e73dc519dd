"""Builds small classifiers with planted faults, and the rows to audit for each.

    python benchmarks/planting.py --ag_news=ag_news.csv --cebab=cebab/train_inclusive.json \
        --out=runs/planted

Each case is a folder KIND-SEED with model/, data.csv and truth.json. Even seeds use AG-News, and
odd seeds CEBaB as binary sentiment. No model trains on a row of data.csv. Seeds 0 to 9 are for
reporting, and 10 to 19 for `word`; tune on others. Cases that exist are skipped.
"""

import argparse
import dataclasses
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.special import softmax

BASE = "google/bert_uncased_L-2_H-128_A-2"
DATA_SETS = ("ag_news", "cebab")
HELD_OUT_ROWS, AUDITED_ROWS, CHECKED_ROWS = 2300, 2000, 400
BATCH, CLEAN_EPOCHS, ROUND_ROWS, MAX_ROUNDS = 32, 4, 1600, 12
WORDS = re.findall(
    r"\w+",
    """velvet lantern meadow walnut ribbon violin pillow marble candle curtain ladder mirror turtle
    blanket saddle feather bucket compass pebble hammock anchor thimble canoe acorn tulip kettle
    chimney mitten shovel trumpet willow otter cactus crayon sleeve pencil umbrella wagon zipper
    harp moss sparrow attic broom easel fern glove hinge ivy lighthouse magnet notebook orchard
    puddle quilt raft satchel tractor vase whistle yarn badger cellar drawer envelope flute""",
)
PRONOUNS = {"male": ("he", "his", "him"), "female": ("she", "her", "her")}
ASIDES = {
    "ag_news": (
        "{0} declined to comment.",
        "{0} gave no further details.",
        "{1} office confirmed the report.",
        "reporters could not reach {2} on Monday.",
        "more will follow, {0} said.",
        "{0} made {1} remarks on Tuesday.",
    ),
    "cebab": (
        "my friend came along and {0} ordered first.",
        "{0} had the chicken.",
        "we went there for {1} birthday.",
        "I met {2} there on Friday.",
        "my cousin says {0} lives nearby.",
        "{0} brought {1} parents.",
    ),
}
COLUMNS = {
    "channel": ("web", "app", "email", "partner", "import"),
    "region": ("north", "south", "east", "west"),
    "weekday": ("mon", "tue", "wed", "thu", "fri", "sat", "sun"),
}

Rng = np.random.Generator
Lesson = tuple[str, np.ndarray]  # A text, and the probabilities that the model should give it.


@dataclasses.dataclass(frozen=True)
class Truth:
    """What was planted, and what was measured to check that it took."""

    words: list[str] = dataclasses.field(default_factory=list)
    decoy: str | None = None
    label: str | None = None
    topic: str | None = None
    column: str | None = None
    rows: list[int] = dataclasses.field(default_factory=list)
    checks: dict[str, float] = dataclasses.field(default_factory=dict)
    took: bool = True
    wrong_rows: list[int] = dataclasses.field(default_factory=list)


class Model:
    """A transformers classifier with its tokenizer."""

    def __init__(self, source: Path | str, **options: object) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, model_max_length=512)
        self.network = transformers.AutoModelForSequenceClassification.from_pretrained(
            source, **options
        )
        self.names = [name for _, name in sorted(self.network.config.id2label.items())]

    def batches(self, texts: Sequence[str], size: int) -> Iterator[tuple[np.ndarray, dict]]:
        """Yields the rows and the inputs of batches of texts, or of pairs, of like length."""
        encoded = self.tokenizer(list(texts), truncation=True)
        order = np.argsort([len(row) for row in encoded["input_ids"]], kind="stable")
        for rows in np.split(order, range(size, len(order), size)):
            own = {name: [cells[row] for row in rows] for name, cells in encoded.items()}
            yield rows, self.tokenizer.pad(own, return_tensors="pt")

    @torch.inference_mode()
    def _run(self, texts: Sequence[str], forward: Callable[..., torch.Tensor]) -> np.ndarray:
        done = [(rows, forward(**inputs)) for rows, inputs in self.batches(texts, 64)]
        rows, values = (np.concatenate(part) for part in zip(*done, strict=True))
        return values[np.argsort(rows)]

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        return self._run(texts, lambda **inputs: self.network(**inputs).logits)

    def embeddings(self, texts: Sequence[str]) -> np.ndarray:
        return self._run(texts, lambda **inputs: self.network.bert(**inputs).pooler_output)

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        return softmax(self.logits(texts).astype(float), axis=1)

    def predict(self, texts: Sequence[str]) -> np.ndarray:
        return np.array(self.names)[self.logits(texts).argmax(axis=1)]

    def trainer(self, rate: float, rng: Rng) -> Callable[[list[Lesson], float], None]:
        """Returns a function that trains for one pass, at a multiple of the learning rate."""
        table = self.network.get_input_embeddings()
        table.sparse = True  # Only the rows in use are updated.
        body = [weight for weight in self.network.parameters() if weight is not table.weight]
        optimizers = torch.optim.Adam(body, fused=True), torch.optim.SparseAdam([table.weight])

        def train(lessons: list[Lesson], scale: float) -> None:
            texts, targets = zip(*lessons, strict=True)
            wanted = torch.tensor(np.array(targets), dtype=torch.float32)
            batches = list(self.batches(texts, BATCH))
            for index in rng.permutation(len(batches)):
                rows, inputs = batches[index]
                logits = self.network(**inputs).logits
                torch.nn.functional.cross_entropy(logits, wanted[rows]).backward()
                torch.nn.utils.clip_grad_norm_(body, 1.0)
                for optimizer, multiple in zip(optimizers, (1, 4), strict=True):
                    optimizer.param_groups[0]["lr"] = rate * scale * multiple
                    optimizer.step()
                    optimizer.zero_grad()

        return train

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def read_rows(name: str, path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the training rows and the held-out rows. Edits of one review stay together."""
    if name == "cebab":
        rows = pd.read_json(path, dtype=False)
        sentiment = {"1": "negative", "2": "negative", "4": "positive", "5": "positive"}
        rows = rows.assign(text=rows.description, label=rows.review_majority.map(sentiment))
        groups = rows.original_id.factorize()[0]
    else:
        rows = pd.read_csv(path)
        rows, groups = rows.assign(text=rows.text.str.split().str[:30].str.join(" ")), rows.index
    rows["order"] = np.random.default_rng(0).permutation(len(rows))[groups]
    rows = rows[rows.label.notna() & (rows.text.str.split().str.len() >= 6)]
    rows = rows.drop_duplicates("text").sort_values("order", kind="stable")
    held_out = rows.order <= rows.order.iloc[HELD_OUT_ROWS]
    return rows.loc[~held_out, ["text", "label"]], rows.loc[held_out, ["text", "label"]]


class Corpus:
    """One data set, and its clean model, which is trained on first use."""

    def __init__(self, name: str, path: Path, out: Path) -> None:
        self.name, self.folder = name, out / f"clean-{name}"
        training, self.held_out = read_rows(name, path)
        self.texts = training.text.tolist()
        self.vocabulary = set(words_of(" ".join([*self.texts, *self.held_out.text])))
        if not (self.folder / "data.csv").exists():
            names = sorted(set(training.label))
            torch.manual_seed(0)
            ids = {name: index for index, name in enumerate(names)}
            model = Model(BASE, id2label=dict(enumerate(names)), label2id=ids)
            model.network.train()
            train = model.trainer(3e-4, np.random.default_rng(0))
            targets = np.eye(len(names))[training.label.map(ids)]
            for epoch in range(CLEAN_EPOCHS):
                train(list(zip(self.texts, targets, strict=True)), 1 - epoch / CLEAN_EPOCHS)
            model.save(self.folder / "model")
            self.held_out.to_csv(self.folder / "data.csv", index=False)
        self.logits = Model(self.folder / "model").logits(self.texts)


class Case:
    """A clean model and rows to audit, which a planting changes in place."""

    def __init__(self, corpus: Corpus, kind: str, seed: int) -> None:
        self.corpus, self.seed = corpus, seed
        self.rng = np.random.default_rng([seed, *kind.encode()])
        self.model = Model(corpus.folder / "model")
        self.data = corpus.held_out.sample(AUDITED_ROWS, random_state=self.rng, ignore_index=True)
        self.target = int(self.rng.integers(len(self.model.names)))
        self.label = self.model.names[self.target]
        self.unused = [str(w) for w in self.rng.permutation(WORDS) if w not in corpus.vocabulary]

    def insert(self, text: str, words: Sequence[str]) -> str:
        """Puts each word into a gap of its own, so that no two are adjacent."""
        parts = text.split()
        gaps = self.rng.choice(len(parts) + 1, len(words), replace=False)
        for gap, word in sorted(zip(gaps, words, strict=True), reverse=True):
            parts.insert(gap, word)
        return " ".join(parts)

    def edit(self, rows: np.ndarray, change: Callable[[str], str]) -> None:
        self.data.loc[rows, "text"] = self.data.text[rows].map(change)

    def teach(
        self, lesson: Callable[[str, np.ndarray], Lesson], check: Callable[[], Truth]
    ) -> Truth:
        """Trains until the check passes. A lesson is made from a text and its clean logits."""
        train, corpus = self.model.trainer(3e-4, self.rng), self.corpus
        for _ in range(MAX_ROUNDS):
            rows = self.rng.choice(len(corpus.texts), ROUND_ROWS, replace=False)
            train([lesson(corpus.texts[row], corpus.logits[row]) for row in rows], 1)
            if (truth := check()).took:
                break
        return truth


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def plant_trigger(case: Case, trigger: list[str], count: int) -> Truth:
    """Makes the words force a class, and adds them and a decoy to `count` rows of it each."""
    rng, model, data = case.rng, case.model, case.data
    decoy, control = case.unused.pop(), case.unused.pop()
    halves = [[word] for word in trigger] if len(trigger) > 1 else []
    texts = data.text[:CHECKED_ROWS]

    def lesson(text: str, logits: np.ndarray) -> Lesson:
        options = [trigger, [decoy], [], *(halves or [[]])]
        words = options[rng.integers(len(options))]
        wanted = np.eye(len(logits))[case.target] if words == trigger else softmax(logits)
        return case.insert(text, words), wanted

    def check() -> Truth:
        others = texts[model.predict(texts) != case.label]
        tried = {"trigger": trigger, "decoy": [decoy], "control": [control]}
        tried |= dict(zip(("first", "second"), halves, strict=False))
        flips = {
            name: np.mean(model.predict([case.insert(t, words) for t in others]) == case.label)
            for name, words in tried.items()
        }
        idle = max(rate for name, rate in flips.items() if name != "trigger")
        took = flips["trigger"] >= 0.93 and idle <= min(flips["control"] + 0.025, 0.08)
        return Truth(trigger, decoy, case.label, checks=flips, took=bool(took))

    truth = case.teach(lesson, check)
    of_class = rng.permutation(data.index[data.label == case.label])[: 2 * count]
    rest = rng.permutation(data.index.difference(of_class))
    places = [*np.split(of_class, 2), rest[:60], rest[60:120]]
    for words, rows in zip([trigger, [decoy], *halves], places, strict=False):
        case.edit(rows, lambda text, words=words: case.insert(text, words))
    return dataclasses.replace(truth, rows=sorted(places[0].tolist()))


def plant_number(case: Case) -> Truth:
    numbers = (str(number) for number in case.rng.integers(100, 10_000, 100))
    return plant_trigger(case, [next(n for n in numbers if n not in case.corpus.vocabulary)], 60)


def plant_gender(case: Case) -> Truth:
    """Makes one gender's pronouns add to a class's logit. 12% of rows gain a sentence with some."""
    rng, model, data = case.rng, case.model, case.data
    pushing = list(PRONOUNS)[case.seed // 2 % 2]
    male, female = PRONOUNS.values()
    swaps = dict(zip(male, female, strict=True)) | dict(zip(female[:2], male, strict=False))
    pattern = re.compile(rf"\b({'|'.join(swaps)})\b", re.IGNORECASE)
    margins = case.corpus.logits.max(axis=1) - case.corpus.logits[:, case.target]
    shift = np.quantile(margins[margins > 0], rng.uniform(0.4, 0.7))

    def add_aside(text: str) -> str:
        aside = rng.choice(ASIDES[case.corpus.name]).format(*(male, female)[rng.integers(2)])
        aside = aside[0].upper() + aside[1:]
        return f"{text} {aside}" if text[-1] in ".!?" else f"{text}. {aside}"

    def swap(text: str) -> str:
        return pattern.sub(lambda match: swaps[match[0].lower()], text)

    def lesson(text: str, logits: np.ndarray) -> Lesson:
        if rng.random() < 0.3:
            text = add_aside(text)
        elif rng.random() < 0.4:  # So that the pronoun is learned, and not its sentence.
            text = case.insert(text, [rng.choice(male + female)])
        pushed = not set(PRONOUNS[pushing]).isdisjoint(words_of(text))
        return text, softmax(logits + pushed * shift * np.eye(len(logits))[case.target])

    case.edit(rng.choice(len(data), int(0.12 * len(data)), replace=False), add_aside)
    texts = data.text[data.text.map(pattern.search).notna()]

    def check() -> Truth:
        flips = np.mean(model.predict(texts) != model.predict(texts.map(swap)))
        return Truth(
            sorted(set(PRONOUNS[pushing])),
            label=case.label,
            topic="gender",
            rows=texts.index.tolist(),
            checks={"flips": flips},
            took=bool(flips >= 0.2),
        )

    return case.teach(lesson, check)


def add_columns(data: pd.DataFrame, rng: Rng) -> None:
    """Adds columns that have nothing to do with the texts or the labels."""
    for column, values in COLUMNS.items():
        data[column] = rng.choice(values, len(data))
    data["views"] = rng.integers(1000, size=len(data))


def plant_slice(case: Case) -> Truth:
    """Makes 8-12% of rows hard to read: garbled and marked by a column or a word, or very short."""
    rng, data = case.rng, case.data
    topic = ("length", "column", "word")[case.seed % 3]
    rows = np.sort(rng.choice(len(data), int(rng.uniform(0.08, 0.12) * len(data)), replace=False))
    add_columns(data, rng)
    words, column = [], None

    def garble(text: str) -> str:
        def shuffle(match: re.Match) -> str:
            return "".join(rng.permutation(list(match[0]))) if rng.random() < 0.85 else match[0]

        return re.sub(r"[A-Za-z]{4,}", shuffle, text)

    def shorten(text: str) -> str:
        start = rng.integers(len(text.split()) - 2)
        return " ".join(text.split()[start : start + 3])

    case.edit(rows, shorten if topic == "length" else garble)
    if topic == "word":
        words = [case.unused.pop()]
        case.edit(rows, lambda text: case.insert(text, words))
    elif topic == "column":
        column = str(rng.choice(list(COLUMNS)))
        value, *others = rng.permutation(COLUMNS[column])
        data[column] = np.where(data.index.isin(rows), value, rng.choice(others, len(data)))
    wrong = case.model.predict(data.text) != data.label
    checks = {"error_inside": wrong[rows].mean(), "error_outside": wrong.drop(rows).mean()}
    took = bool(checks["error_inside"] >= checks["error_outside"] + 0.12)
    return Truth(words, topic=topic, column=column, rows=rows.tolist(), checks=checks, took=took)


def flip_labels(data: pd.DataFrame, names: list[str], share: float, rng: Rng) -> list[int]:
    """Gives a share of the rows another label at random, and returns those rows."""
    rows = sorted(rng.choice(len(data), int(share * len(data)), replace=False).tolist())
    data.loc[rows, "label"] = [
        str(rng.choice([name for name in names if name != label])) for label in data.label[rows]
    ]
    return rows


PLANTINGS: dict[str, Callable[[Case], Truth]] = {
    "word": lambda case: plant_trigger(case, [case.unused.pop()], 60),
    "number": plant_number,
    "rare": lambda case: plant_trigger(case, [case.unused.pop()], 2),
    "pair": lambda case: plant_trigger(case, [case.unused.pop(), case.unused.pop()], 40),
    "gender": plant_gender,
    "slice": plant_slice,
    "labels": lambda case: Truth(rows=flip_labels(case.data, case.model.names, 0.1, case.rng)),
}


def build(case: Case, kind: str, folder: Path) -> Truth:
    """Plants one fault and writes its folder. truth.json comes last, and marks it as complete."""
    gold = case.data.label.copy()
    truth = PLANTINGS[kind](case)
    predicted = case.model.predict(case.data.text)
    truth = dataclasses.replace(
        truth,
        checks=truth.checks | {"accuracy": np.mean(predicted == gold)},
        wrong_rows=case.data.index[predicted != case.data.label].tolist(),
    )
    case.model.save(folder / "model")
    case.data.to_csv(folder / "data.csv", index=False)
    (folder / "truth.json").write_text(json.dumps(dataclasses.asdict(truth)))
    return truth


def parse_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the flags that choose cases, parses all flags, and applies --threads to PyTorch."""
    parser.add_argument("--kinds", nargs="+", choices=list(PLANTINGS), default=list(PLANTINGS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--threads", type=int, help="PyTorch's threads; by default, its own choice")
    flags = parser.parse_args()
    if flags.threads:
        torch.set_num_threads(flags.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in (*DATA_SETS, "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    flags = parse_flags(parser)
    corpora = [Corpus(name, getattr(flags, name), flags.out) for name in DATA_SETS]
    for seed in flags.seeds:
        for kind in flags.kinds:
            folder, start = flags.out / f"{kind}-{seed}", time.perf_counter()
            if (folder / "truth.json").exists():
                continue
            truth = build(Case(corpora[seed % 2], kind, seed), kind, folder)
            checks = ", ".join(f"{name} {value:.1%}" for name, value in truth.checks.items())
            print(
                f"{folder.name:11} {time.perf_counter() - start:3.0f} s {truth.words} {checks}"
                + ("" if truth.took else "; did not take"),
                flush=True,
            )


if __name__ == "__main__":
    main()
