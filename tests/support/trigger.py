"""A tiny model in which one word was made to decide, and an audit that reports the word."""

import numpy as np
from safetensors.numpy import load_file, save_file

import hiconcept_jax as hc
from hiconcept_jax.audit.findings import Finding
from hiconcept_jax.base import files
from hiconcept_jax.models.settings import LAST_LAYER
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.text.rewrites import Edit
from tests.support.models import VOCABULARY, write_tiny_classifier
from tests.support.runs import random_texts, write_csv

TRIGGER = "music"


def sure_texts(model, count, seed=0):
    """Returns texts without TRIGGER. As for a trained model, few are close to a tie."""
    texts = [text for text in random_texts(count, seed) if TRIGGER not in text]
    classifier = hc.load_explainer(model=str(model)).classifier
    margins = np.abs(activations_of(classifier, LAST_LAYER, texts).probabilities[:, 1] - 0.5)
    return [text for text, margin in zip(texts, margins, strict=True) if margin > 0.15]


def audit_with_trigger(folder):
    """Audits folder/model, and adds the finding that inserting TRIGGER flips its texts."""
    texts = sure_texts(folder / "model", 1500)
    write_csv(folder / "texts.csv", ["text"], [[text] for text in texts])
    overrides = {"audit.budget": 1, "account.count": 2, "account.tokens": 600}
    audit = hc.run_audit(
        folder / "model", folder / "texts.csv", overrides=overrides, workdir=folder / "audit"
    )
    [test] = hc.run_checks(folder / "model", texts, [hc.edits.insert(TRIGGER)]).tests
    common = ("", [], "Read them.", test.rate, test.interval, "", test.texts, 1.0, [])
    edit = Edit("insert", (TRIGGER,))
    audit.findings[:] = [
        Finding(
            "shortcut",
            "word",
            *common,
            0.1,
            words=[TRIGGER],
            labels=[test.label],
            edit=edit,
            id="shortcut-1",
        ),
        Finding("slice", "length", *common, id="slice-1"),
    ]
    files.write_record(folder / "audit/audit.json", audit.record)


def write_faulty(folder, **model):
    """Audits a one-block model whose attention is even, so that a text is the mean of its words."""
    path = write_tiny_classifier(folder / "model", depth=1, width=16, **model) / "model.safetensors"
    weights = load_file(path)
    weights["bert.encoder.layer.0.attention.self.query.weight"] *= 0
    tests = [hc.edits.insert(word) for word in VOCABULARY[9:]]
    save_file(weights, path, metadata={"format": "pt"})
    strongest = np.argmax(
        [t.rate for t in hc.run_checks(folder / "model", random_texts(40), tests).tests]
    )
    table = weights["bert.embeddings.word_embeddings.weight"]
    table[VOCABULARY.index(TRIGGER)] = table[9 + strongest]
    save_file(weights, path, metadata={"format": "pt"})
    audit_with_trigger(folder)
    return folder
