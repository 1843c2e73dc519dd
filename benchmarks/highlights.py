"""Does deleting a concept's highlighted words lower its score more than deleting random words?

python benchmarks/highlights.py --workdir=runs/ag_news --texts=40

On test texts of a pooled run, it takes each text's strongest live concept, deletes a share of
the words that the classifier read, and reports the fall of that concept's cosine. It
measures every rule that the classifier allows, and in brackets the linearized rule's lead over it.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

import hiconcept_jax as hc
from hiconcept_jax.explain.fitted import concept_words
from hiconcept_jax.explain.fitted.concept_words import cosines
from hiconcept_jax.explain.queries import pooled_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.text.edits import replace_words
from hiconcept_jax.text.words import split_words

RULES = {
    "linearized": (concept_words.LINEARIZED, Ability.TOKENS),
    "lrp": (concept_words.LRP, Ability.ENCODER_BLOCKS),
    "rollout": (concept_words.ROLLOUT, Ability.ATTENTION),
    "occlusion": (concept_words.OCCLUSION, Ability.WORDS),
}


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--texts", type=int, default=40)
    parser.add_argument("--share", type=float, default=0.15, help="Of the words, to delete.")
    parser.add_argument("--longest", type=int, default=96, help="Skips texts with more tokens.")
    parser.add_argument("--rules", nargs="+", choices=list(RULES), default=list(RULES))
    parser.add_argument("--results", type=Path, help="A JSON file to write the figures to.")
    options = parser.parse_args()
    run = hc.load_run(options.workdir)
    classifier, concepts = run.classifier, run.concepts
    if run.settings.model.layer != LAST_LAYER:
        parser.error("This needs a run with model.layer=-1.")
    with open(Path(options.workdir) / "predictions.csv", newline="", encoding="utf-8-sig") as file:
        texts = [row["text"] for row in csv.DictReader(file) if row["split"] == "test"]
    inputs = classifier.prepare(texts)
    whole = np.flatnonzero((inputs.lengths <= options.longest) & ~inputs.truncated)
    texts = [texts[row] for row in whole[: options.texts]]

    before = cosines(concepts, pooled_vectors(classifier, texts))
    live = np.array([concept.id for concept in run.live])
    ids, rows = live[before[:, live].argmax(axis=1)], np.arange(len(texts))
    rng = np.random.default_rng(0)
    rankings = {"random": [rng.random((len(split_words(text)), 1)) for text in texts]}
    for name, (rule, needs) in RULES.items():
        if name in ("linearized", *options.rules) and classifier.can(needs):
            rankings[name] = concept_words.pooled_relevance(
                classifier, concepts, texts, ids[:, None].tolist(), rule
            )

    results = {"Texts": str(len(texts)), "Cosine before": f"{before[rows, ids].mean():.2f}"}
    falls = {}
    for name, ranking in rankings.items():
        edited = []
        for text, scores in zip(texts, ranking, strict=True):
            words = split_words(text)
            best = np.argsort(-scores[:, 0])[: max(1, round(options.share * len(words)))]
            edited.append(replace_words(text, [words[i] for i in best]))
        falls[name] = (before - cosines(concepts, pooled_vectors(classifier, edited)))[rows, ids]
    for name, own in falls.items():
        lead = "" if name in ("random", "linearized") else mean_and_error(falls["linearized"] - own)
        results[name] = mean_and_error(own) + f" ({lead})" * bool(lead)
    print(json.dumps(results, indent=1, ensure_ascii=False))
    if options.results:
        options.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
