"""Tiny random classifiers of many architectures, as transformers builds them."""

import copy

import pytest

from tests.support.models import VOCABULARY, write_tiny_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
ENDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
CONFIGS = {
    "bert": {**SMALL, "intermediate_size": 32},
    "deberta-v2": {
        **SMALL,
        "intermediate_size": 32,
        "pooler_hidden_size": 16,
        "relative_attention": True,
    },
    "modernbert": {**SMALL, **ENDS, "intermediate_size": 32, "cls_token_id": 2, "sep_token_id": 3},
    "longformer": {**SMALL, **ENDS, "intermediate_size": 32, "attention_window": 16},
    "gpt2": {**SMALL, "bos_token_id": 2, "eos_token_id": 3},  # It has no pad token.
    "llama": {**SMALL, **ENDS, "intermediate_size": 32},
    "bart": {
        **ENDS,
        **{"d_model": 16, "decoder_start_token_id": 3},
        **{
            f"{side}_{size}": 2
            for side in ("encoder", "decoder")
            for size in ("layers", "attention_heads")
        },
        **{"encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
    },
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32},  # It reads position -1.
}


def save_tiny(folder, model_type, labels=3, **fields):
    torch.manual_seed(0)
    fields = CONFIGS.get(model_type, CONFIGS["llama"]) | fields
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(VOCABULARY), num_labels=labels, **fields
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder)
    write_tiny_tokenizer(folder)
    return model


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def one_by_one(model, folder, texts, **options):
    """What transformers gives each text alone."""
    tokenizer, model = tokenizer_of(folder), copy.deepcopy(model).eval()
    with torch.no_grad():
        return [model(**tokenizer(t, return_tensors="pt"), **options) for t in texts]


def logits_of(model, folder, texts):
    return torch.cat([output.logits for output in one_by_one(model, folder, texts)])


def state_of(model):
    """All that a caller could see change."""
    parts, weights = list(model.modules()), list(model.parameters())
    return (
        [(p.training, len(p._forward_hooks), len(p._forward_pre_hooks)) for p in parts],
        [
            (w.dtype, w.device, w.requires_grad, w.grad, w.detach().float().numpy().tobytes())
            for w in weights
        ],
        model.config.to_dict(),
    )
