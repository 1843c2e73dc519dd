from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hiconcept_jax.concepts.linear import Projection
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.explain.fitted import concept_words, lrp
from hiconcept_jax.explain.fitted.concept_words import cosines
from hiconcept_jax.explain.fitted.explaining import explain_texts
from hiconcept_jax.explain.fitted.highlights import top_examples
from hiconcept_jax.explain.fitted.rollout import rollout
from hiconcept_jax.explain.queries import pooled_vectors
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import ModelSettings, Sizes
from hiconcept_jax.networks.body import Body
from hiconcept_jax.networks.forward import run_batches
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.networks.scratch.transformer import Transformer
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from hiconcept_jax.text.words import split_words, terms
from tests.support.models import write_tiny_classifier
from tests.support.prompted import LABEL_WORDS, PROMPT, auto_model, write_prompted_model

TEXT = "the film was not very good but the music was superb"
FIRST = np.array([0], np.int32)


def reading_of(classifier, layer, texts):
    shards = list(run_batches(classifier, classifier.prepare(texts), layer))
    return Reading.of(classifier, layer, texts, shards)


def concepts_present_in(vector):
    """Two directions, on which `vector` has a positive code."""
    rng = np.random.default_rng(0)
    mean, *directions = rng.normal(size=(3, len(vector))).astype(np.float32)
    directions = np.array([d * np.sign(d @ (vector - mean)) for d in directions])
    return Projection(jnp.asarray(mean), jnp.asarray(directions), jnp.asarray(directions.T))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = write_tiny_classifier(tmp_path_factory.mktemp("bert"))
    classifier = load_classifier(ModelSettings(str(folder), max_length=16), folder / "cache")
    return folder, classifier, concepts_present_in(pooled_vectors(classifier, [TEXT])[0])


def torch_flows(pooled, concepts, attentions):
    import torch

    mean, direction = (torch.tensor(np.array(x)) for x in (concepts.mean, concepts.directions[0]))
    score = torch.cosine_similarity(pooled - mean, direction, dim=0)
    gradients = torch.autograd.grad(score, attentions)
    pairs = zip(gradients, attentions, strict=True)
    return [(g * a)[0].clamp(min=0).mean(0).detach().double().numpy() for g, a in pairs]


def rolled(flows):
    product = np.eye(len(flows[0]))
    for flow in flows:
        product = product + flow @ product
    return product


def test_bert_rollout_matches_torch(bert):
    torch = pytest.importorskip("torch")
    from transformers import AutoModel

    folder, classifier, concepts = bert
    inputs = classifier.prepare([TEXT])
    model = AutoModel.from_pretrained(folder, attn_implementation="eager")
    out = model(torch.tensor(inputs.ids[0])[None].long(), output_attentions=True)
    expected = rolled(torch_flows(out.pooler_output[0], concepts, out.attentions))[0]
    found = rollout(classifier.body, inputs.batch(FIRST, 32), concepts, FIRST)[0]
    np.testing.assert_allclose(found[1 : len(expected)], expected[1:], atol=1e-5)
    assert not found[len(expected) :].any()


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_prompted_rollout_matches_torch(family, tmp_path):
    torch = pytest.importorskip("torch")
    folder = write_prompted_model(tmp_path / "model", family)
    settings = ModelSettings(folder, prompt=PROMPT, label_words=LABEL_WORDS)
    classifier = load_classifier(settings, tmp_path)
    inputs = classifier.prepare([TEXT])
    ids = torch.tensor([[*classifier.tokenizer.prefix, *inputs.ids[0]]]).long()
    model = auto_model(family).from_pretrained(folder, attn_implementation="eager")
    seen = []
    model.lm_head.register_forward_pre_hook(lambda _, given: seen.append(given[0][0, -1]))
    start = {"decoder_input_ids": torch.tensor([[0]])} if family == "t5" else {}
    out = model(ids, output_attentions=True, **start)
    concepts = concepts_present_in(seen[0].detach().numpy())
    if family == "t5":
        flows = torch_flows(seen[0], concepts, [*out.encoder_attentions, *out.cross_attentions])
        expected = sum(flows[2:])[0] @ rolled(flows[:2])
    else:
        expected = rolled(torch_flows(seen[0], concepts, out.attentions))[-1]
    expected = expected[len(classifier.tokenizer.prefix) :]
    offsets = inputs.offsets(0)
    by_word = np.array(
        [
            expected[(offsets[:, 0] < word.end) & (offsets[:, 1] > word.start)].max()
            for word in split_words(TEXT)
        ]
    )
    [found] = concept_words.pooled_relevance(
        classifier, concepts, [TEXT], [[0]], concept_words.rule_for(classifier, linearized=False)
    )
    np.testing.assert_allclose(found[:, 0], by_word / by_word.max(), atol=2e-3)


def test_the_scratch_transformers_stack_is_the_network():
    sizes = Sizes(width=8, heads=2, hidden_width=8, depth=2)
    network = jax.jit(lambda key: Transformer.random(key, sizes, 9, 2))(jax.random.key(0))
    tokens = Tokens(np.arange(6)[None], np.arange(6)[None] < 4, np.zeros((1, 6), int))
    stack = network.stack(tokens)
    pooled = stack.pool(stack.run()[0], None)
    np.testing.assert_allclose(network.classifier(pooled), network(tokens), atol=1e-5)
    found = rollout(network, tokens, concepts_present_in(np.asarray(pooled[0])), FIRST)[0]
    assert found[:4].all() and not found[4:].any()


def test_the_linear_rule_shares_by_positive_terms():
    rng = np.random.default_rng(0)
    x, weight, given = rng.normal(size=12), rng.normal(size=(12, 3)), rng.random(3)
    positive = np.maximum(x[:, None] * weight, 0)
    found = lrp.linear_rule(Affine(jnp.asarray(weight)), x, given)
    np.testing.assert_allclose(found, positive / positive.sum(axis=0) @ given, atol=1e-5)


def test_lrp_conserves_relevance_and_gives_padding_none(bert):
    blocks, rng = bert[1].body.blocks, np.random.default_rng(0)
    mask = np.arange(8) < 6
    given = rng.random((8, 32)) * mask[:, None]
    given /= given.sum()
    for number in (1, 0):
        x = rng.normal(size=(8, 32))
        given, of_attention = jax.jit(lrp.block_rule)(blocks.at(number), x, mask[None], given)
        assert given.sum() == pytest.approx(1, abs=1e-3)
        assert not given[6:].any() and not of_attention[..., 6:].any()


@pytest.mark.parametrize(
    "layer, rule",
    [
        (-1, concept_words.LINEARIZED),
        (-1, concept_words.LRP),
        (-1, concept_words.OCCLUSION),
        (1, None),
    ],
)
def test_every_rule_meets_the_contract(bert, layer, rule):
    _, classifier, concepts = bert
    texts, ids = [TEXT, TEXT, "", "good", TEXT + " " + TEXT], [[0, 1], [1], [0], [], [0]]
    both, one, empty, none, long = concept_words.concept_relevance(
        reading_of(classifier, layer, texts), concepts, ids, rule
    )
    assert (both.shape, empty.shape, none.shape) == ((11, 2), (0, 1), (1, 0))
    assert both.min() >= 0 and both.max(axis=0).tolist() == [1, 1]
    np.testing.assert_allclose(both[:, 1:], one, atol=1e-2)
    assert long[:14].any() and not long[14:].any()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_linearized_rule_finds_a_planted_word(bert, sign):
    """The concept is what one word adds. Its code is negative if its direction is turned round."""
    classifier, plain = bert[1], "the film was the story of this actor"
    text = plain.replace("story", "superb")
    mean, planted = jnp.asarray(pooled_vectors(classifier, [plain, text]))
    direction = sign * (planted - mean)[None]
    concepts = Projection(mean, direction, direction.T)
    [found] = concept_words.pooled_relevance(
        classifier, concepts, [text], [[0]], concept_words.LINEARIZED
    )
    assert text.split()[found.argmax()] == "superb"
    assert found.min() >= 0 and found.max() == 1


def test_a_signed_rule_adds_a_words_tokens_before_it_drops_the_negative(bert):
    _, classifier, concepts = bert
    parts = np.array([[9], [3], [-2], [4], [1], [-2], [9]], np.float32)  # With [CLS] and [SEP].
    rule = concept_words.LINEARIZED._replace(tokens=lambda *_: [parts])
    [found] = concept_words.pooled_relevance(
        classifier, concepts, ["films good plots"], [[0]], rule
    )
    assert found[:, 0].tolist() == [0.25, 1, 0]


@pytest.mark.parametrize(
    "abilities, rule, otherwise",
    [
        (Body.abilities | {Ability.ATTENTION, Ability.ENCODER_BLOCKS}, "LINEARIZED", "LRP"),
        (Body.abilities | {Ability.ATTENTION}, "LINEARIZED", "ROLLOUT"),
        (Body.abilities, "LINEARIZED", "OCCLUSION"),
        (Body.abilities | {Ability.LSTM_GATES}, "OCCLUSION", "OCCLUSION"),
        ({Ability.WORDS, Ability.TOKENS}, "OCCLUSION", "OCCLUSION"),
    ],
)
def test_each_kind_of_model_gets_its_rule(abilities, rule, otherwise):
    classifier = SimpleNamespace(can=abilities.__contains__)
    assert concept_words.rule_for(classifier, linearized=True) is getattr(concept_words, rule)
    assert concept_words.rule_for(classifier, linearized=False) is getattr(concept_words, otherwise)


@pytest.mark.parametrize("rule, passes", [(concept_words.LINEARIZED, 2), (concept_words.LRP, 6)])
def test_examples_explanations_and_costs_follow_the_choice(bert, rule, passes):
    _, classifier, concepts = bert
    [expected] = concept_words.pooled_relevance(classifier, concepts, [TEXT], [[0]], rule)
    [example] = top_examples(reading_of(classifier, -1, [TEXT]), concepts, [0], 1, rule)[0]
    np.testing.assert_allclose(example.relevance, expected[:, 0])
    live = [SimpleNamespace(id=0, name=None, keywords=[], backed=True)]
    [found] = explain_texts(classifier, -1, concepts, live, [TEXT], False, rule)
    np.testing.assert_allclose(found.concepts[0].scores, expected[:, 0], atol=1e-4)
    assert rule.cost(classifier, 32) == passes * classifier.forward_cost(32)


def test_occlusion_is_the_fall_of_the_cosine(bert):
    _, classifier, concepts = bert
    words = TEXT.split()
    edits = [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))]
    scores = cosines(concepts, pooled_vectors(classifier, [TEXT, *edits]))[:, 0]
    falls = np.maximum(scores[0] - scores[1:], 0)
    [found] = concept_words.pooled_relevance(
        classifier, concepts, [TEXT], [[0]], concept_words.OCCLUSION
    )
    np.testing.assert_allclose(found[:, 0], falls / falls.max(), atol=1e-4)


def test_terms_skip_markup_and_keep_whole_characters():
    text = "It doesn #39;t<br /> quot;Fly quot; &lt;b&gt;now&lt;/b&gt; #39;ok #39; 39 电影 👍🏽"
    assert terms(text) == ["it", "doesn't", "fly", "now", "ok", "39", "电影", "👍🏽"]
