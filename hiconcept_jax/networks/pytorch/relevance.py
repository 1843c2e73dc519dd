"""The rules of `networks/linearizing.py` for any PyTorch model, by intercepting its functions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from jaxtyping import Array, Float, Int
from torch.overrides import TorchFunctionMode

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.networks.network import Objective, Trace
from hiconcept_jax.networks.pytorch.module import TorchModel, hooked, padded_to, to_numpy
from hiconcept_jax.networks.tokenizing.tokens import Tokens

# Attention weights, norms' denominators and gates.
_CONSTANTS = ("softmax", "rsqrt", "sqrt", "sigmoid", "erf")
_ACTIVATIONS = ("gelu", "silu", "tanh", "mish")


class _Linearized(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        name, named = getattr(function, "__name__", "").strip("_"), named or {}
        if any(isinstance(x, torch.Tensor) and x.requires_grad for x in (*given, *named.values())):
            given, named = [*map(_savable, given)], {k: _savable(x) for k, x in named.items()}
        if name == "scaled_dot_product_attention":
            fixed = {key: _constant(value) for key, value in named.items() if key != "value"}
            given = [x if place == 2 else _constant(x) for place, x in enumerate(given)]
            return function(*given, **named | fixed)
        if not (given and getattr(given[0], "requires_grad", False)):
            return function(*given, **named)
        first, *rest = given
        if name in _CONSTANTS or (name == "mul" and getattr(rest[0], "requires_grad", False)):
            return function(first.detach(), *rest, **named)  # In a gated layer, the gate is first.
        if name in _ACTIVATIONS:
            return _proportional(first, function(first.detach().clone(), *rest, **named))
        if name in ("layer_norm", "rms_norm"):
            weight = named.get("weight", rest[1] if len(rest) > 1 else None)
            x = first - first.mean(-1, keepdim=True) if name == "layer_norm" else first
            place = 3 if name == "layer_norm" else 2
            epsilon = named.get("eps", rest[place] if len(rest) > place else 1e-5) or 0.0
            scale = torch.rsqrt(x.detach().float().square().mean(-1, keepdim=True) + epsilon).to(x)
            linear = x * scale if weight is None else x * (scale * weight.detach())
            return function(first.detach(), *rest, **named).detach() + (linear - linear.detach())
        return function(*given, **named)


def trace(model: TorchModel, tokens: Tokens, layer: int, objective: Objective) -> Trace:
    """Does what `Network.trace` promises. Without blocks, the states are the embeddings."""
    count, length = tokens.ids.shape
    table, parts = _token_table(model.module), list(model.module.modules())
    # An encoder-decoder reads each token twice, through two modules that share one table.
    readers = [
        m
        for m in parts
        if m is table or (isinstance(m, torch.nn.Embedding) and m.weight is table.weight)
    ]
    # These are written out in Python, as products that the rule for gates would misread.
    activations = [m for m in parts if type(m).__module__ == "transformers.activations"]

    def run(rows: list[int], batch: Tokens) -> tuple[np.ndarray, ...]:
        embedded: list[tuple[Any, Any]] = []
        states: list[Any] = []

        def as_leaf(_: object, given: tuple[Any, ...], result: Any) -> Any:
            embedded.append((given[0], result.detach().requires_grad_()))
            return embedded[-1][1].clone()

        hooks = [m.register_forward_hook(as_leaf) for m in readers]
        hooks += [
            m.register_forward_hook(lambda _, given, result: _proportional(given[0], result))
            for m in activations
        ]
        with torch.inference_mode(False), torch.enable_grad(), _frozen(model.module):
            with hooked(hooks), model.at_layer(layer, states.append), _Linearized():
                vectors, _ = model.vectors_and_logits(batch)
            among_all = np.zeros((count, vectors.shape[1]), np.float32)
            among_all[rows] = to_numpy(vectors)
            pull = torch.tensor(np.asarray(_slopes(objective, among_all))[rows]).to(vectors)
            slopes = torch.autograd.grad(vectors, [x for _, x in embedded], pull, allow_unused=True)
        relevance: Any = sum(
            _by_token(ids.cpu().numpy(), to_numpy((slope * x).float().sum(-1)), batch)
            for (ids, x), slope in zip(embedded, slopes, strict=True)
            if slope is not None
        )
        own = to_numpy(states[0] if states else embedded[0][1])
        return among_all[rows], padded_to(own, length), padded_to(relevance, length)

    return Trace(*model.by_group(tokens, run))


@contextlib.contextmanager
def _frozen(module: Any) -> Iterator[None]:
    """Takes the weights out of the graph, so that only what depends on the text is in it."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]

    def train(wanted: bool) -> None:
        with torch.inference_mode():  # Weights that were made in this mode change only in it.
            for weight in trained:
                weight.requires_grad_(wanted)

    try:
        train(False)
        yield
    finally:
        train(True)


def _token_table(module: Any) -> Any:
    """Returns the token embeddings. A wrapper of the user's own may not say which they are."""
    for part in module.modules():
        with contextlib.suppress(AttributeError, NotImplementedError):
            if (table := part.get_input_embeddings()) is not None:
                return table
    tables = [part for part in module.modules() if isinstance(part, torch.nn.Embedding)]
    require(tables, "Relevance needs the model's token embeddings. Give it get_input_embeddings().")
    return max(tables, key=lambda table: table.num_embeddings)


def _by_token(
    ids: Int[np.ndarray, "A B"], parts: Float[np.ndarray, "A B"], batch: Tokens
) -> Float[np.ndarray, "B P"]:
    """Moves what an embedding module saw to the places of the batch's own tokens."""
    length = batch.ids.shape[1]
    for seen, values in ((ids, parts), (ids.T, parts.T), (ids[:, 1:], parts[:, 1:])):
        # As given; with the tokens first, as in XLNet; or one place late, as in a decoder.
        shared = min(seen.shape[1], length)
        mask = batch.mask[:, :shared]
        if len(seen) == len(mask) and (seen[:, :shared] == batch.ids[:, :shared])[mask].all():
            return padded_to(values, length)
    return np.zeros(batch.ids.shape, np.float32)


@quick_jit
def _slopes(objective: Objective, vectors: Float[Array, "B H"]) -> Float[Array, "B H"]:
    return jax.grad(lambda x: objective(x).sum())(vectors)


def _proportional(z: Any, result: Any) -> Any:
    fixed, result = z.detach(), result.detach()
    return result + (z - fixed) * (result / torch.where(fixed == 0, 1, fixed))


def _constant(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def _savable(value: Any) -> Any:
    """Copies a tensor that was made in inference mode, which autograd refuses to keep."""
    return value.clone() if isinstance(value, torch.Tensor) and value.is_inference() else value
