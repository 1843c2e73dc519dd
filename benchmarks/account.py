"""How well the account's concepts hold on unseen texts, beside other ways to group its passages.

    python benchmarks/account.py --config=imdb_full
    python benchmarks/account.py --model=M --cebab=FOLDER

Each method is fitted twice, on disjoint samples of the default size. All get the same relevance,
passages and vectors, and at most 40 concepts. BERTopic is left out unless it is installed.
"""

import argparse
import collections
import importlib.util
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.cluster import KMeans

import hiconcept_jax as hc
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.encoders import encoder_for
from hiconcept_jax.app.opening import open_classifier
from hiconcept_jax.app.workload import workload_of
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.explain import deletions
from hiconcept_jax.explain.finder import find_concepts
from hiconcept_jax.explain.relevance import WordRelevance, word_relevance
from hiconcept_jax.explain.shares import (
    NO_CONCEPT,
    fit_gains,
    shares_of,
    toward_classes,
    with_gains,
)
from hiconcept_jax.explain.units import Unit, Units
from hiconcept_jax.text.words import term, terms

COUNT, LEADING, SAME_CONCEPT = 40, 10, 0.7
Found = list[WordRelevance]
Members = Callable[[Found], list[np.ndarray]]  # Each word's concept.


class Methods:
    """Each method takes the texts to fit on, and returns a way to place the words of others."""

    def __init__(self, classifier: Any, encoder: Any) -> None:
        self.classifier, self.encoder = classifier, encoder
        self.classes = len(classifier.class_names)

    def ours(self, found: Found, unit: Unit = Unit.PASSAGE, **options: Any) -> Members:
        concepts = find_concepts(
            found, self.classifier.output, unit, COUNT, 0, self.encoder, **options
        )
        return lambda others: concepts.members(others, self.encoder)

    def its_start(self, found: Found) -> Members:
        return self.ours(found, refine=lambda meanings, pushes, weights, centres, classes: centres)

    def words(self, found: Found) -> Members:
        return self.ours(found, Unit.WORD)

    def kmeans(self, found: Found) -> Members:
        units, points = self._points(found)
        weights = np.minimum(np.abs(units.densities), 3)
        fitted = KMeans(COUNT, n_init=10, random_state=0).fit(points(units), sample_weight=weights)
        return self._by_unit(lambda others: fitted.predict(points(others)))

    def semi_nmf(self, found: Found) -> Members:
        units, points = self._points(found)
        head = hc.LinearHead(np.eye(points(units).shape[1])[:, -self.classes :])
        fitted = hc.fit(jax.random.key(0), points(units), head, "semi_nmf", COUNT)
        sizes = np.linalg.norm(fitted.directions, axis=1)
        return self._by_unit(
            lambda others: np.argmax(fitted.encode(points(others)) * sizes, axis=1)
        )

    def bertopic(self, found: Found) -> Members:
        """Its topics know no classes, so each is parted by them, as ours are."""
        from bertopic import BERTopic
        from umap import UMAP

        texts = Units.of(found, Unit.PASSAGE, self.classes).texts
        reducer = UMAP(n_components=5, min_dist=0.0, metric="cosine", random_state=0)
        model = BERTopic(umap_model=reducer, nr_topics=COUNT // 2 + 1)
        topics = np.array(model.fit_transform(texts, self.encoder(texts))[0])
        centres = directions(model.topic_embeddings_[int(topics.min() < 0) :])

        def place(others: Units) -> np.ndarray:
            topic = (self.encoder(others.texts) @ centres.T).argmax(axis=1)
            return topic * self.classes + others.pushes.argmax(axis=1)

        return self._by_unit(place)

    def _points(self, found: Found) -> tuple[Units, Callable[[Units], np.ndarray]]:
        """A point joins a passage's centred meaning and its push."""
        units = Units.of(found, Unit.PASSAGE, self.classes)
        mean = self.encoder(units.texts).mean(axis=0)
        return units, lambda own: directions(
            np.hstack([directions(self.encoder(own.texts) - mean), own.pushes / 2])
        ).astype(np.float32)

    def _by_unit(self, place: Callable[[Units], np.ndarray]) -> Members:
        def members(found: Found) -> list[np.ndarray]:
            units = Units.of(found, Unit.PASSAGE, self.classes)
            own = [np.full(len(one.words), NO_CONCEPT) for one in found]
            for row, words, concept in zip(units.rows, units.places, place(units), strict=True):
                own[row][words] = concept
            return own

        return members


def steadiness(found: Found, fits: list[list[np.ndarray]]) -> dict[str, float]:
    """Of each fit's ten leading concepts: their median reach, and the share that the other finds.

    Two concepts are the same if their words, weighed by relevance, have a cosine of 0.7.
    """
    classes, marks, leading, reaches = len(found[0].probabilities), [], [], []
    pushes = np.concatenate([toward_classes(one, one.scores, classes) for one in found])
    weights = np.sqrt(np.abs(np.concatenate(list(map(shares_of, found)))))
    for members in fits:
        holds = np.concatenate(members) == np.arange(COUNT * classes)[:, None]
        marks.append(directions(holds * weights))
        leading.append(np.argsort(-(holds @ pushes).max(axis=1))[:LEADING])
        reaches += [np.mean([concept in own for own in members]) for concept in leading[-1]]
    best = np.concatenate([(marks[a][leading[a]] @ marks[1 - a].T).max(axis=1) for a in (0, 1)])
    return {"reach": np.median(reaches), "recurs": np.mean(best >= SAME_CONCEPT)}


def purity(found: Found, members: list[np.ndarray], edits: list[tuple[str, str]]) -> float:
    """The share of edits whose new words lie in a concept that is mostly of the edit's kind."""
    kinds = collections.defaultdict(collections.Counter)
    for one, own, (original, kind) in zip(found, members, edits, strict=True):
        old = {"", *terms(original)}
        if (new := np.array([term(word) not in old for word in one.words])).any():
            votes = np.bincount(own[new] + 1, np.abs(one.scores[new]) + 1e-9)
            kinds[votes.argmax() - 1][kind] += 1
    pure = sum(max(seen.values()) for concept, seen in kinds.items() if concept != NO_CONCEPT)
    return pure / sum(seen.total() for seen in kinds.values())


def agreement(classifier: Any, found: Found, members: list[np.ndarray]) -> float:
    """Pearson's r of each text's three largest contributions with their real deletions."""
    cases = [
        (one, own == concept, sums[concept])
        for one, own in zip(found, members, strict=True)
        for sums in [deletions.contributions_of(one, own, COUNT)]
        for concept in np.argsort(-np.abs(sums))[:3]
        if sums[concept]
    ]
    texts, gone, estimates = zip(*cases, strict=True)
    after, _ = deletions.after_deleting(classifier, texts, gone)
    return np.corrcoef(estimates, [one.margin for one in texts] - after)[0, 1]


def cebab(folder: Path, rng: np.random.Generator) -> tuple[list[list[str]], list[Any]]:
    """Returns two halves that share no review and the test texts, and what each of those edits."""
    train, dev = (
        json.loads((folder / f"{n}.json").read_bytes()) for n in ("train_inclusive", "dev")
    )
    sides = {row["original_id"]: rng.integers(2) for row in train}
    halves = [[r["description"] for r in train if sides[r["original_id"]] == n] for n in (0, 1)]
    originals = {row["original_id"]: row["description"] for row in dev if row["is_original"]}
    edited = [
        row
        for row in dev
        if row["edit_goal"] in ("Positive", "Negative")
        and row[f"{row['edit_type']}_aspect_majority"] == row["edit_goal"]
        and row["original_id"] in originals
    ]
    edits = [(originals[row["original_id"]], row["edit_type"] + row["edit_goal"]) for row in edited]
    return [
        *(rng.permutation(own).tolist() for own in halves),
        [r["description"] for r in edited],
    ], edits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="custom")
    parser.add_argument("--model")
    parser.add_argument("--data")
    parser.add_argument("--cebab", type=Path, help="In place of --data. It adds the purity.")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--results", type=Path, help="A JSON file to write the figures to.")
    options = parser.parse_args()
    keep_freed_memory()
    named = {"model.name": options.model, "data.source": options.data}
    changes = {key: value for key, value in named.items() if value}
    settings = load_settings(options.config, changes | dict(x.split("=", 1) for x in options.set))
    classifier, tokens, edits = (
        open_classifier(settings, settings.cache),
        settings.account.tokens,
        [],
    )
    if options.cebab:
        samples, edits = cebab(options.cebab, np.random.default_rng(settings.seed))
    else:
        rows = workload_of(settings, classifier).examples
        train, test = (
            [rows.texts[row] for row in rows.rows_of(name)] for name in ("train", "test")
        )
        samples = [train[::2], train[1::2], test]

    def relevance(texts: list[str], most: float) -> Found:
        return word_relevance(
            classifier, texts[: np.searchsorted(classifier.cost(texts).cumsum(), most)]
        )

    halves = [relevance(own, tokens) for own in samples[:2]]
    gains = fit_gains(halves[0], classifier.output, len(classifier.class_names))
    unseen = [
        with_gains(one, gains) for one in relevance(samples[2], np.inf if edits else tokens * 3 / 8)
    ]
    methods = Methods(classifier, encoder_for(settings.account.encoder, samples[0], settings.cache))
    named_methods = {
        "The account": methods.ours,
        "Its start, before HI-concept": methods.its_start,
        "Words in place of passages": methods.words,
        "k-means": methods.kmeans,
        "Semi-NMF": methods.semi_nmf,
    } | ({"BERTopic": methods.bertopic} if importlib.util.find_spec("bertopic") else {})
    deleting = {unit: deletions.Deletions(classifier, unseen, unit, 0.0, 0) for unit in Unit}
    results = {}
    for name, method in named_methods.items():
        # Our finder applies the gains itself, and finds them close to one.
        fits = [method([with_gains(one, gains) for one in half])(unseen) for half in halves]
        figures = steadiness(unseen, fits)
        gone = [
            deletions.leading_words(deletions.contributions_of(one, own, 4 * COUNT), own, 1)
            for one, own in zip(unseen, fits[0], strict=True)
        ]
        flips = deleting[Unit.WORD if method == methods.words else Unit.PASSAGE].of_leading(gone)
        figures |= {"flips": flips.evidence.rate, "control": flips.evidence.control_rate}
        if edits:
            figures["purity"] = min(purity(unseen, own, edits) for own in fits)
        if method == methods.ours:
            figures["r"] = agreement(classifier, unseen, fits[0])
        results[name] = {key: float(value) for key, value in figures.items()} | {
            "texts": len(unseen)
        }
        print(name, *(f"{key} {value:.3g}" for key, value in results[name].items()), flush=True)
    if options.results:
        options.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
