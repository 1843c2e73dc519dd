"""Times the relevance of many texts, beside Captum's integrated gradients.

    python benchmarks/relevance.py --data=texts.csv [--model=HUB_ID_OR_FOLDER]

Our time includes compiling. Captum gets only the first texts, and its time is scaled up by their
share of the tokens. On those texts, each method's best fifth of the words is deleted.
"""

import argparse

import numpy as np
import pandas as pd
from account import best_words, by_captum, timed
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.opening import open_classifier
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.explain.relevance import margins_of, word_relevance

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STEPS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A CSV with a `text` column.")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--peer-texts", type=int, default=60)
    flags = parser.parse_args()
    keep_freed_memory()
    settings = load_settings("custom", {"model.name": flags.model})
    classifier = open_classifier(settings, settings.cache)
    texts = list(pd.read_csv(flags.data, keep_default_na=False).text[: flags.texts])
    lengths = classifier.prepare(texts).lengths
    model = AutoModelForSequenceClassification.from_pretrained(flags.model).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(flags.model)

    found, ours = timed(lambda: word_relevance(classifier, texts), warm=False)
    found = found[: flags.peer_texts]
    scores, theirs = timed(
        lambda: [by_captum(model, tokenizer, one, int(lengths.max()), STEPS) for one in found],
        warm=False,
    )
    theirs *= lengths.sum() / lengths[: len(found)].sum()
    print(f"{len(texts)} texts of {lengths.sum()} tokens")
    print(f"ours {ours:.1f} s, Captum {theirs:.0f} s: {theirs / ours:.1f}x")
    for name, ranks in (("ours", [one.scores for one in found]), ("Captum", scores)):
        edited = [
            one.without(best_words(one, own, -(-len(one.words) // 5)))
            for one, own in zip(found, ranks, strict=True)
        ]
        after, _ = margins_of(classifier, edited, np.array([one.classes for one in found]))
        fall = np.mean([one.margin for one in found] - after)
        print(
            f"{name}: deleting flips {np.mean(after < 0):.0%}, and the margin falls by {fall:.2f}"
        )


if __name__ == "__main__":
    main()
