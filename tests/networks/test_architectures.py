"""Every architecture, from its folder and in memory, is the classifier that transformers runs."""

import jax
import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.core.activations import Activations
from hiconcept_jax.core.heads import margin_gradients
from hiconcept_jax.explain.queries import classify_texts, pooled_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.loading.live import LiveModel
from hiconcept_jax.networks.loading.model_files import ModelFiles
from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier, LiveTorchClassifier
from tests.support.live import (
    logits_of,
    one_by_one,
    save_tiny,
    state_of,
    tokenizer_of,
    torch,
)
from tests.support.runs import random_texts

FAMILY_NAMES = ["bert", "deberta-v2", "modernbert", "gpt2", "llama", "bart"]
# A typed end token gives BART rows with unequally many, and a typed pad moves a decoder's last.
TEXTS = [*random_texts(5), "the film was [SEP] good [SEP] too", "bad [PAD]", "good"]


@pytest.fixture(scope="module", params=FAMILY_NAMES)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, folder, save_tiny(folder, request.param)


@pytest.mark.parametrize("form", ["folder", "live"])
def test_probabilities_and_token_states_match_and_the_model_is_unchanged(saved, form):
    family, folder, model = saved
    expected = logits_of(model, folder, TEXTS).softmax(-1)
    model.train()
    before = state_of(model)
    given = (
        {"model": folder}
        if form == "folder"
        else {"model": model, "tokenizer": tokenizer_of(folder)}
    )
    explainer = hc.load_explainer(**given)
    classifier = explainer.classifier.tried_on(TEXTS)
    assert classifier.can(Ability.GRADIENTS) == (family in ("bert", "llama")), "these run in Flax"
    np.testing.assert_allclose(
        activations_of(classifier, -1, TEXTS).probabilities, expected, atol=1e-4
    )

    batch = classifier.prepare(TEXTS[:5]).batch(np.arange(5), 16)
    states, mask = classifier.phi(1)(batch)
    for row, output in enumerate(one_by_one(model, folder, TEXTS[:5], output_hidden_states=True)):
        theirs = (output.encoder_hidden_states if family == "bart" else output.hidden_states)[1][0]
        np.testing.assert_allclose(states[row][mask[row]], theirs, atol=1e-4)
    if family == "bart":  # Its decoder reads the tokens too.
        with pytest.raises(hc.UserError, match="do not decide the prediction alone"):
            classifier.psi(1)
    else:
        rest = jax.nn.softmax(classifier.psi(1)(states, mask))
        np.testing.assert_allclose(rest, expected[:5], atol=1e-4)
    assert any(explainer.explain(TEXTS[0], "leave_one_out").scores)
    assert state_of(model) == before


def test_the_gradient_through_pytorch_is_that_of_the_flax_port(tmp_path):
    model, settings = save_tiny(tmp_path, "bert"), ModelSettings(str(tmp_path))
    ported = load_classifier(settings, None)
    hooked = LiveTorchClassifier(LiveModel(model, tokenizer_of(tmp_path)), settings)
    batch = Activations(*ported.phi(1)(ported.prepare(TEXTS[:3]).batch(np.arange(3), 16)))
    ours, theirs = (margin_gradients(c.psi(1), batch) for c in (hooked, ported))
    assert np.abs(theirs).max() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_hook_of_the_users_own_is_not_lost_in_a_copy(tmp_path):
    model = save_tiny(tmp_path, "bert")
    model.bert.pooler.register_forward_hook(lambda _, __, vector: -vector)
    classifier = hc.load_explainer(model, tokenizer=tokenizer_of(tmp_path)).classifier.tried_on(
        TEXTS
    )
    expected = logits_of(model, tmp_path, TEXTS).softmax(-1)
    np.testing.assert_allclose(classify_texts(classifier, TEXTS), expected, atol=1e-4)


def test_a_model_that_ends_in_no_linear_layer_is_explained_by_its_words(tmp_path):
    model = save_tiny(tmp_path, "gpt2")
    model.score = torch.nn.Sequential(model.score, torch.nn.Tanh())
    given = {"model": model, "tokenizer": tokenizer_of(tmp_path)}
    found = hc.load_explainer(**given).explain(TEXTS[0], "leave_one_out")
    expected = logits_of(model, tmp_path, TEXTS[:1]).softmax(-1)[0]
    np.testing.assert_allclose(list(found.probabilities.values()), expected, atol=1e-4)
    with pytest.raises(hc.UserError, match="ends in a linear layer"):
        hc.run_concepts(data=random_texts(60), **given)


@pytest.mark.parametrize("fields", [{}, {"pad_token_id": 3}, {"pad_token_id": None}])
def test_a_llama_classifier_keeps_the_fingerprint_that_it_had_in_pytorch(tmp_path, fields):
    save_tiny(tmp_path, "llama", **fields)
    settings = ModelSettings(str(tmp_path))
    ported, adapted = (
        load_classifier(settings, None),
        AdaptedClassifier(ModelFiles(str(tmp_path)), settings, None, ""),
    )
    assert ported.can(Ability.GRADIENTS) and ported.fingerprint == adapted.fingerprint
    np.testing.assert_allclose(*(pooled_vectors(c, TEXTS) for c in (ported, adapted)), atol=1e-4)


def test_a_llama_classifier_that_flax_cannot_run_stays_in_pytorch(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    save_tiny(tmp_path, "llama", rope_parameters=rope)
    assert isinstance(load_classifier(ModelSettings(str(tmp_path)), None), AdaptedClassifier)
