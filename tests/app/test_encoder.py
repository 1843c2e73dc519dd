"""The sentence encoder, and accounts that use one."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hiconcept_jax as hc
from hiconcept_jax.app import encoders
from hiconcept_jax.base.errors import UserError
from tests.support.models import write_tiny_classifier

TEXTS = ["the film was good", "", "bad " * 40, "a plot", "the film was good"]


@pytest.mark.parametrize("first_token", [False, True])
def test_it_gives_what_sentence_transformers_gives(tmp_path, first_token):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    body = modules.Transformer(str(write_tiny_classifier(tmp_path / "model")))
    pooling = modules.Pooling(body.auto_model.config.hidden_size, "cls" if first_token else "mean")
    (model := library.SentenceTransformer(modules=[body, pooling])).save(str(tmp_path / "saved"))
    found = encoders.encoder_for(str(tmp_path / "saved"), [], None)(TEXTS)
    np.testing.assert_allclose(found, model.encode(TEXTS, normalize_embeddings=True), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("The soup was cold, and it came late.", encoders.ENGLISH),
        ("Die Suppe war kalt, also was soll man in so einem Lokal?", encoders.MULTILINGUAL),
        ("汤是凉的。", encoders.MULTILINGUAL),
    ],
)
def test_the_default_suits_the_language_and_its_absence_says_what_to_do(monkeypatch, text, name):
    def unreachable(*_):
        raise UserError("No network.")

    monkeypatch.delenv("HICONCEPT_ENCODER")
    monkeypatch.setattr(encoders, "ModelFiles", unreachable)
    with pytest.raises(UserError, match=rf"hf download {name} .*account.encoder=none.*No network"):
        encoders.encoder_for("", [text], None)


def test_a_stored_audit_needs_its_own_encoder_wherever_that_has_moved(tmp_path):
    def model(batch):
        return [[1 - p, p] for text in batch for p in [0.9 if "good" in text else 0.2]]

    rng, words = np.random.default_rng(0), ["good", "film", "plot", "bad", "music", "the", "was"]
    texts = [". ".join(" ".join(rng.choice(words, 4)) for _ in range(3)) for _ in range(60)]
    encoder = write_tiny_classifier(tmp_path / "encoder")
    overrides = {"account.encoder": encoder, "audit.budget": 2000}
    audit = hc.run_audit(model, texts, overrides=overrides, workdir=tmp_path / "audit")
    before = audit.explain(texts[0]).to_json()
    assert audit.record.unit == "passage" and audit.concepts and json.loads(before)["concepts"]

    def again(**overrides):
        return hc.load_audit(tmp_path / "audit", overrides, model=model).explain(texts[0]).to_json()

    moved = shutil.move(encoder, tmp_path / "moved")
    with pytest.raises(UserError, match="hf download"):
        again()
    assert again(**{"account.encoder": moved}) == before
    weights = load_file(moved / "model.safetensors")
    save_file({name: array + 1 for name, array in weights.items()}, moved / "model.safetensors")
    with pytest.raises(UserError, match="not the sentence encoder"):
        again(**{"account.encoder": moved})


@pytest.mark.hub
def test_a_plain_function_gets_claims_and_a_weak_one_becomes_a_slice():
    rng = np.random.default_rng(0)
    claims = [
        [
            f"The {food} was {a}"
            for food in ("soup", "pasta", "steak")
            for a in ("delicious", "tasty")
        ],
        [f"The {who} was {a}" for who in ("waiter", "hostess", "staff") for a in ("rude", "slow")],
        ["It is too expensive", "The prices are high", "It costs a fortune", "The bill was steep"],
        [f"We went on a {day}" for day in ("Monday", "Friday", "Sunday")],
    ]
    weights = dict(
        zip(
            [c for own in claims for c in own],
            [3] * 6 + [-2] * 6 + [-0.5] * 4 + [0] * 3,
            strict=True,
        )
    )

    def model(batch):
        odds = np.array([sum(w for claim, w in weights.items() if claim in t) + 0.7 for t in batch])
        return np.stack([1 / (1 + np.exp(odds)), 1 / (1 + np.exp(-odds))], axis=1)

    kinds = [rng.permutation(4)[:2] for _ in range(600)]
    texts = [  # The numbers keep them from being near-copies.
        " ".join(f"{rng.choice(claims[k])}." for k in own)
        + f" Order {' '.join(map(str, rng.integers(100, size=8)))}."
        for own in kinds
    ]
    labels = model(texts).argmax(axis=1) * [2 not in own for own in kinds]  # A high price decides.
    audit = hc.run_audit(
        model,
        {"text": texts, "label": labels.tolist()},
        overrides={"account.encoder": encoders.ENGLISH, "audit.budget": 5000},
    )
    shifts = {
        concept.title: concept.shift for concept in audit.concepts if concept.status == "found"
    }
    assert shifts == pytest.approx({title: abs(weights[title]) for title in shifts}, abs=0.1)
    assert all(shifts.keys() & own for own in claims[:2])
    [weak] = [
        found for found in audit.findings if (found.kind, found.topic) == ("slice", "concept")
    ]
    assert any(claim in weak.title for claim in claims[2])
