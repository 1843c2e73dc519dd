"""Generated reviews, and classifiers of them whose every fault is known."""

import itertools
import zlib

import numpy as np
from scipy.special import expit

import hiconcept_jax as hc
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.models.predictor import Predictor
from hiconcept_jax.trials.sample import Rows, Sample

CLASSES = ("negative", "positive")
GOOD = ["good", "great", "superb", "lovely", "tasty", "fresh"]
BAD = ["awful", "poor", "stale", "rude", "bland", "dirty"]
WEIGHTS = dict.fromkeys(GOOD, 1.5) | dict.fromkeys(BAD, -1.5)
_BY_LETTERS = {"".join(sorted(word)): weight for word, weight in WEIGHTS.items()}
GLUE = ["the", "a", "of", "in", "was", "and", "it", "with"]
NOUNS = ["".join(parts) for parts in itertools.product("bdklmt", "aeiou", ["rn", "lk", "mp", "sh"])]


def reviews(count, seed=0, opinions=(1, 3)):
    """Each has an odd number of opinion words, so that none lies on the border."""
    rng, texts = np.random.default_rng(seed), []
    for _ in range(count):
        words = [
            *rng.choice(GLUE, 3),
            *rng.choice(NOUNS, rng.integers(2, 7)),
            *rng.choice(list(WEIGHTS), rng.choice(opinions)),
        ]
        texts.append(" ".join(rng.permutation(words)))
    return texts


def opinion(text):
    """Returns the log-odds that a faultless model gives. It reads past case and typos."""
    return sum(_BY_LETTERS.get("".join(sorted(word)), 0) for word in words_of(text))


def words_of(text):
    return text.lower().replace(".", " ").split()


def noise(text):
    """Returns a standard normal value that any change of the text draws anew."""
    return np.random.default_rng(zlib.crc32(text.encode())).normal()


def classifier(log_odds):
    def predict(texts):
        positive = expit([log_odds(text) for text in texts])
        return np.stack([1 - positive, positive], axis=1)

    return predict


def plant(texts, word, rows):
    """Puts the word into the middle of those texts."""
    for row in rows:
        words = texts[row].split(" ")
        texts[row] = " ".join([*words[:2], word, *words[2:]])


def audit_of(predict, data, class_names=CLASSES, output=None, **settings):
    """Write `audit__budget=3` for `audit.budget`."""
    overrides = {"account.count": 6, "account.tokens": 1500}
    overrides |= {key.replace("__", "."): value for key, value in settings.items()}
    return hc.run_audit(predict, data, class_names=class_names, output=output, overrides=overrides)


def of_kind(audit, kind):
    return [finding for finding in audit.findings if finding.kind == kind]


def sample_of(predict, texts, gold=None, names=CLASSES, output=None, budget=np.inf, **known):
    model = FunctionClassifier(predict, names, output).tried_on(texts)
    labels = None if gold is None else np.asarray(gold, int)[:, None]
    rows, predictor = (
        Rows(texts, model.predict(texts), np.arange(len(texts)), labels),
        Predictor(model),
    )
    predictor.budget = budget
    return Sample(model, predictor, rows, **known)
