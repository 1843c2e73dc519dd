"""The word methods on networks."""

import jax
import numpy as np
import pytest

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.phrases import decomposition, faithfulness, gradients
from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.explain.phrases.masking import MaskedText
from hiconcept_jax.explain.phrases.methods import PHRASE_METHODS, applicable, attribute
from hiconcept_jax.explain.queries import classify_texts
from hiconcept_jax.explain.settings import PhraseSettings
from hiconcept_jax.models.settings import FinetuneSettings, ModelSettings, Sizes
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.networks.training.starts import RandomWeights
from tests.support.models import write_tiny_classifier
from tests.support.prompted import LABEL_WORDS, PROMPT, write_prompted_model

TEXT = "not bad films, great"


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("phrases"), np.random.default_rng(0)
    write_tiny_classifier(root / "bert")
    for name in ("lstm", "cnn", "transformer"):
        settings = FinetuneSettings(architecture=name, sizes=Sizes(8, 1, 6, kernel=3))
        start = RandomWeights(settings, Output.SOFTMAX, 32)
        trainee = start.trainee([TEXT] * 2, ("a", "b", "c"), jax.random.key(0))
        network = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.5, x.shape)), trainee.network)
        (root / name).mkdir()
        for file, content in trainee.export(network).items():
            (root / name / file).write_bytes(content)
    folders = list(root.iterdir())
    return {f.name: load_classifier(ModelSettings(str(f)), root / "cache") for f in folders}


def whole_model(text, masks, attend_to_pads):
    tokens, hidden = text.tokens, (~masks[:, :, None] & text.owners).any(axis=1)
    parts = np.where(hidden, 0, tokens.ids), tokens.mask & (~hidden | attend_to_pads), 0
    return jax.nn.softmax(text.classifier.logits(Tokens(*np.broadcast_arrays(*parts))))


@pytest.mark.parametrize("name", ["bert", "transformer", "lstm", "cnn"])
def test_masks_equal_the_whole_model_and_integrated_gradients_sum_up(classifiers, name):
    text = MaskedText(classifiers[name], TEXT)
    masks = np.random.default_rng(0).random((12, 5)) < np.linspace(0, 1, 12)[:, None]
    expected = whole_model(text, masks, attend_to_pads=name in ("lstm", "cnn"))
    np.testing.assert_allclose(text(masks), expected, atol=1e-5)
    padded, whole = np.asarray(whole_model(text, masks, True))[[0, -1], text.target]
    # The tiny BERT's pad token embeds to zero, where its norm jumps; Captum checks that one.
    if name != "bert":
        total = gradients.integrated_gradients(text, 400).sum()
        assert total == pytest.approx(whole - padded, abs=2e-3)


def test_integrated_gradients_equal_captums(classifiers):
    captum, torch = pytest.importorskip("captum.attr"), pytest.importorskip("torch")
    from transformers import AutoModelForSequenceClassification

    text = MaskedText(classifiers["bert"], TEXT)
    model = AutoModelForSequenceClassification.from_pretrained(text.classifier._files.folder)
    ids = torch.tensor(text.tokens.ids[:, :8]).long()
    baseline = ids.where(torch.tensor(~text.owners.any(axis=0)[:8]), 0)
    peer = captum.LayerIntegratedGradients(
        lambda ids: model(ids).logits.softmax(-1), model.get_input_embeddings()
    )
    theirs = peer.attribute(ids, baseline, text.target, n_steps=20, method="riemann_middle")
    expected = text.owners[:, :8] @ theirs[0].sum(-1).detach().numpy()
    np.testing.assert_allclose(gradients.integrated_gradients(text, 20), expected, atol=1e-4)


def test_the_lstm_equals_pytorchs(classifiers):
    torch = pytest.importorskip("torch")
    text = MaskedText(classifiers["lstm"], TEXT)
    network, theirs = text.body, torch.nn.LSTM(8, 6)
    arrays = network.gates.weight.T, network.recurrent.T, network.gates.bias, np.zeros(24)
    for parameter, array in zip(theirs.parameters(), arrays, strict=True):
        parameter.data = torch.tensor(np.array(array)).float()
    states, _ = theirs(torch.tensor(np.array(network.words[text.tokens.ids[0, :6]])))
    ours, _ = text.classifier.phi(-1)(text.tokens)
    np.testing.assert_allclose(ours[0, 0], states[-1].detach(), atol=1e-5)


def test_the_parts_of_cd_and_of_the_cell_sum_to_the_logits(classifiers):
    text = MaskedText(classifiers["lstm"], TEXT)
    network, logits = text.body, text.classifier.logits(text.tokens)
    phrases = np.array([text.owners[:0].any(axis=0), text.owners[1:3].any(axis=0), [True] * 32])
    beta, gamma = decomposition.decompose(network, text.tokens, phrases)
    np.testing.assert_allclose(network.classifier(beta + gamma), np.tile(logits, (3, 1)), atol=1e-5)
    np.testing.assert_allclose([beta[0], gamma[2]], 0, atol=1e-6)
    assert min(np.abs(beta[1]).max(), np.abs(gamma[1]).max()) > 0.01
    parts = decomposition.cell_parts(network, text.tokens)
    np.testing.assert_allclose(network.classifier(parts.sum(axis=0)), logits[0], atol=1e-5)


def test_the_metrics_equal_edits_written_out(classifiers):
    text = MaskedText(classifiers["bert"], TEXT)
    scores = np.array([0.1, 0.9, 0, -2, 0.5])
    p = classify_texts(text.classifier, [TEXT, "not films, great", "not films,"])[:, text.target]
    np.testing.assert_allclose(faithfulness.aopc(text, scores, [20, 21]), p[0] - p[1:], atol=1e-5)
    # This model has no positions: padding is deletion, and the order of words means nothing.
    odds = faithfulness.log_odds(text, scores, [20, 21])
    np.testing.assert_allclose(odds, np.log(p[1:] / p[0]), atol=1e-4)
    spans, rng = [Span(0, 5, 1.0), Span(0, 2, 0.5)], np.random.default_rng(0)
    assert faithfulness.cohesion(text, spans, rng) == pytest.approx(0, abs=1e-5)
    assert abs(faithfulness.cohesion(MaskedText(classifiers["lstm"], TEXT), spans, rng)) > 1e-4


@pytest.mark.parametrize("name", ["bert", "lstm"])
def test_every_method_scores_every_word(classifiers, name):
    for method in set(applicable(classifiers[name])) - {"partition_shap"}:
        for words, count in (("", 0), ("bad", 1), (TEXT, 5)):
            found = attribute(method, MaskedText(classifiers[name], words), PhraseSettings(), 0)
            assert found.scores.shape == (count,) and np.isfinite(found.scores).all()
            assert bool(found.spans) == (PHRASE_METHODS[method].is_hierarchy and count > 0)


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_integrated_gradients_sum_up_under_a_prompt(tmp_path, family):
    pytest.importorskip("torch")
    folder = write_prompted_model(tmp_path, family)
    settings = ModelSettings(folder, prompt=PROMPT, label_words=LABEL_WORDS)
    text = MaskedText(load_classifier(settings, tmp_path / "cache"), "not bad, great")
    masks = np.array([[False] * 4, [True, False] * 2, [True] * 4])
    np.testing.assert_allclose(text(masks), whole_model(text, masks, False), atol=1e-5)
    padded, _, whole = np.asarray(whole_model(text, masks, True))[:, text.target]
    total = gradients.integrated_gradients(text, 400).sum()
    assert total == pytest.approx(whole - padded, rel=0.02)
