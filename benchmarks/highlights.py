"""Does deleting a concept's highlighted words lower its score more than deleting random words?

python benchmarks/highlights.py --workdir=runs/ag_news --texts=40

On test texts of a pooled run, it takes each text's strongest live concept, deletes a share of
the words that the classifier read, and reports the fall of that concept's cosine.
"""

import argparse
import csv

import numpy as np

import hiconcept_jax as hc
from hiconcept_jax.attribution import concept_words
from hiconcept_jax.attribution.concept_words import cosines
from hiconcept_jax.attribution.queries import pooled_vectors
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import split_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--texts", type=int, default=40)
    parser.add_argument("--share", type=float, default=0.15, help="Of the words, to delete.")
    parser.add_argument("--longest", type=int, default=96, help="Skips texts with more tokens.")
    options = parser.parse_args()
    run = hc.load_run(options.workdir)
    classifier, concepts = run.classifier, run.concepts
    if run.settings.model.layer != LAST_LAYER:
        parser.error("This needs a run with model.layer=-1.")
    with open(run.folder / "predictions.csv", newline="", encoding="utf-8-sig") as file:
        texts = [row["text"] for row in csv.DictReader(file) if row["split"] == "test"]
    inputs = classifier.prepare(texts)
    whole = np.flatnonzero((inputs.lengths <= options.longest) & ~inputs.truncated)
    texts = [texts[row] for row in whole[: options.texts]]

    before = cosines(concepts, pooled_vectors(classifier, texts))
    live = np.array([concept.id for concept in run.live])
    ids, rows = live[before[:, live].argmax(axis=1)], np.arange(len(texts))
    rng = np.random.default_rng(0)
    rankings = {"random": [rng.random((len(split_words(text)), 1)) for text in texts]}
    own = concept_words.rule_for(classifier)
    rules = {
        "lrp": concept_words.LRP,
        "rollout": concept_words.ROLLOUT,
        "occlusion": concept_words.OCCLUSION,
    }
    for name, rule in rules.items():
        if rule is own or (own is concept_words.LRP and rule is concept_words.ROLLOUT):
            rankings[name] = concept_words.concept_relevance(
                classifier, LAST_LAYER, concepts, texts, ids[:, None].tolist(), rule
            )

    print(f"{len(texts)} texts, mean score {before[rows, ids].mean():.3f}")
    for name, ranking in rankings.items():
        edited = []
        for text, scores in zip(texts, ranking, strict=True):
            words = split_words(text)
            best = np.argsort(-scores[:, 0])[: max(1, round(options.share * len(words)))]
            edited.append(replace_words(text, [words[i] for i in best]))
        falls = (before - cosines(concepts, pooled_vectors(classifier, edited)))[rows, ids]
        error = falls.std(ddof=1) / len(falls) ** 0.5
        print(f"{name:>10}: falls by {falls.mean():.3f} ± {error:.3f} (standard error)")


if __name__ == "__main__":
    main()
