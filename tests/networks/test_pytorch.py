"""The PyTorch adapter's batches and relevance, in unusual precisions and architectures."""

import re

import jax
import numpy as np
import pytest

from hiconcept_jax import UserError
from hiconcept_jax.networks.pytorch.module import TorchModel
from hiconcept_jax.networks.pytorch.relevance import trace
from hiconcept_jax.networks.tokenizing.tokens import Tokens
from tests.support.live import save_tiny, state_of, torch

IDS = np.array([[2, *range(9, 20), 3], [2, 20, 21, 3, *[0] * 9]])
TOKENS = Tokens(IDS, IDS > 0, np.zeros_like(IDS))
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FIELDS = {
    "albert": {"embedding_size": 8},
    "t5": {"d_ff": 24, "d_kv": 8, "decoder_start_token_id": 0},
    "gemma": GROUPED,
    "mixtral": GROUPED | {"num_local_experts": 3},
    "jamba": GROUPED | {"num_experts": 1, "attn_layer_period": 2, "attn_layer_offset": 1},
    "qwen3_next": GROUPED
    | {"layer_types": ["linear_attention"] * 2, "mlp_only_layers": [0, 1], "use_cache": False}
    | {f"linear_{side}_head_dim": 4 for side in ("key", "value")}
    | {f"linear_num_{side}_heads": 2 for side in ("key", "value")},
}


def tiny(folder, family):
    """With no bias, position or start token, the tokens' parts are all of the objective."""
    model = save_tiny(folder, family, **FIELDS.get(family, {}))
    for name, weight in model.named_parameters():
        if re.search("bias|position|wpe|token_type|rel_embeddings", name):
            weight.data.zero_()
    if model.config.is_encoder_decoder:
        model.get_input_embeddings().weight.data[model.config.decoder_start_token_id] = 0
    return model


def traced(model):
    """Returns each row's objective, and its tokens' parts."""
    first = jax.tree_util.Partial(lambda vectors: vectors[:, 0])
    vectors, states, parts = trace(
        TorchModel(model, "tiny", TOKENS, segmented=False), TOKENS, 1, first
    )
    assert np.isfinite(vectors).all() and np.isfinite(states).all()
    return vectors[:, 0], parts


def batch_sizes(model):
    adapted, sizes = TorchModel(model, "tiny", TOKENS, segmented=False), []
    with model.register_forward_hook(lambda _, __, result: sizes.append(len(result.logits))):
        adapted.run(TOKENS)
    return sizes


@pytest.mark.parametrize(("family", "sizes"), [("bert", [2]), ("llama", [2]), ("xlnet", [1, 1])])
def test_bfloat16_batches_unless_the_model_reads_its_padding(tmp_path, family, sizes):
    model = save_tiny(tmp_path, family).bfloat16()

    def round_by_shape(_, given, result):  # As kernels do, which are chosen by the batch's shape.
        return result * (1 + len(result) * torch.finfo(result.dtype).eps * 8)

    model.get_input_embeddings().register_forward_hook(round_by_shape)
    list(model.parameters())[-2 if family == "bert" else -1].data *= 30
    before = state_of(model)
    assert batch_sizes(model) == sizes
    assert state_of(model) == before


def test_a_leak_that_is_smaller_than_bfloat16s_rounding_is_found(tmp_path):
    model = save_tiny(tmp_path, "bert").bfloat16()
    model.bert.pooler.register_forward_pre_hook(lambda _, xs: xs[0] + xs[0].shape[1] / 1000)
    assert batch_sizes(model) == [1, 1]


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_quantised_model_gives_each_text_what_it_gets_alone(tmp_path, family):
    model = torch.ao.quantization.quantize_dynamic(tiny(tmp_path, family), {torch.nn.Linear})
    with torch.no_grad():
        expected = torch.cat([model(torch.tensor(row[row > 0])[None]).logits for row in IDS])
    adapted = TorchModel(model, "tiny", TOKENS, segmented=False)
    (vectors, logits), (weight, bias) = adapted.run(TOKENS), adapted.head()
    np.testing.assert_allclose(logits, expected, atol=1e-6)
    np.testing.assert_allclose(vectors @ weight + bias, expected, atol=1e-4)
    assert np.isnan(traced(model)[1]).all()
    with pytest.raises(UserError, match="quantised"):
        adapted.can_resume(1)


@pytest.mark.parametrize(
    "family",
    [
        *("bert", "roberta", "albert", "deberta-v2", "modernbert", "xlnet", "bart", "t5", "gpt2"),
        *("llama", "gemma", "mixtral", "phi3", "bloom", "qwen3_next"),
    ],
)
def test_relevance_adds_up_and_reaches_every_word(tmp_path, family):
    model = tiny(tmp_path, family)
    totals, parts = traced(model)
    np.testing.assert_allclose(parts.sum(axis=1), totals, atol=1e-3)
    assert parts[IDS > 3].all()
    assert np.isfinite(traced(model.bfloat16())[1]).all()


def test_the_gate_is_held_on_whichever_side_it_stands(tmp_path):
    phi3, llama = tiny(tmp_path, "phi3"), tiny(tmp_path, "llama")
    llama.model.norm, llama.model.embed_tokens = phi3.model.norm, phi3.model.embed_tokens
    for ours, theirs in zip(llama.model.layers, phi3.model.layers, strict=True):
        ours.self_attn, ours.mlp.down_proj = theirs.self_attn, theirs.mlp.down_proj
        ours.input_layernorm = theirs.input_layernorm
        ours.post_attention_layernorm = theirs.post_attention_layernorm
        gate, up = theirs.mlp.gate_up_proj.weight.data.chunk(2)
        ours.mlp.gate_proj.weight.data, ours.mlp.up_proj.weight.data = gate, up
    np.testing.assert_allclose(traced(phi3)[1], traced(llama)[1], atol=1e-5)


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: 2 * x)


@pytest.mark.parametrize(
    "change",
    [
        torch.sin,
        lambda x: x * x.flip(-1),
        Doubled.apply,
        torch.detach,
    ],
    ids=["no rule", "no gate", "own backward", "no gradient"],
)
def test_a_layer_that_the_rules_do_not_cover_is_detected(tmp_path, change):
    model = tiny(tmp_path, "bert")
    model.bert.encoder.layer[0].output.register_forward_hook(lambda _, __, result: change(result))
    assert np.isnan(traced(model)[1]).all()


def test_a_cut_between_tokens_is_detected_although_the_parts_would_add_up(tmp_path):
    # Mamba's state multiplies from the left, where the rules expect weights.
    assert np.isnan(traced(tiny(tmp_path, "jamba"))[1]).all()


def test_only_the_row_without_a_gradient_is_marked(tmp_path):
    model = tiny(tmp_path, "bert")
    model.bert.pooler.register_forward_hook(
        lambda _, __, vectors: (
            vectors * (torch.arange(len(vectors)) == 0)[:, None] * 1.0
            if torch.is_grad_enabled()
            else None
        )
    )
    assert np.isnan(traced(model)[1]).all(axis=1).tolist() == [False, True]
