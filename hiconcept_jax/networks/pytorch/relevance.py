"""The rules of `networks/linearizing.py` for any PyTorch model, by intercepting its functions.

The rules can't foresee every layer, so their result is checked in two ways. What they leave of a
batch must be linear, or the parts would not add up. And they must not cut a block's way from one
token to another. Where a check fails, the relevance is NaN.
"""

import contextlib
import math
import re
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from jaxtyping import Array, Bool, Float
from torch.overrides import TorchFunctionMode

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.networks.network import Objective, Trace
from hiconcept_jax.networks.pytorch.module import TorchModel, hooked, padded_to, to_numpy
from hiconcept_jax.networks.tokenizing.tokens import Tokens

# Attention weights, norms' denominators, gates, decays, and the system that a delta rule solves.
_CONSTANTS = ("softmax", "rsqrt", "sqrt", "sigmoid", "erf", "exp", "linalg_solve_triangular")
_ACTIVATIONS = ("gelu", "silu", "tanh", "mish", "softplus")
# Activations that are written out in Python, or that have a backward pass of their own.
_ACTIVATION_CLASSES = re.compile(r"^transformers\.activations\.|[gr]elu$", re.IGNORECASE)
# Steps of a backward pass that keep their input, although they are linear, or piecewise so.
_LINEAR_STEPS = re.compile(
    "Convolution|ScaledDotProduct|LinalgSolveTriangular|Index|GroupedMm|Relu|Clamp|Max|Amax"
)
_keeps_paths: weakref.WeakKeyDictionary[TorchModel, bool] = weakref.WeakKeyDictionary()


class _Linearized(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        name, named = getattr(function, "__name__", "").strip("_"), named or {}
        if name == "scaled_dot_product_attention":
            fixed = {key: _constant(value) for key, value in named.items() if key != "value"}
            given = [x if place == 2 else _constant(x) for place, x in enumerate(given)]
            return function(*given, **named | fixed)
        if not (given and _varies(given[0])):
            return function(*given, **named)
        first, *rest = given
        is_product = bool(rest) and _varies(rest[0])
        # In linear attention, a matrix of weights multiplies the values from the left.
        if name in _CONSTANTS or (name in ("matmul", "bmm") and is_product):
            return function(first.detach(), *rest, **named)
        if name == "mul" and is_product:
            # The gate is the factor that comes from an activation. A tie is left to the check.
            left, right = map(_steps_from_activation, given)
            first = first.detach() if left < right else first
            return function(first, rest[0].detach() if right < left else rest[0], **named)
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


class _Savable(TorchFunctionMode):
    """Copies tensors that were made in inference mode, which autograd refuses to keep."""

    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        def copied(x: Any) -> Any:
            return x.clone() if isinstance(x, torch.Tensor) and x.is_inference() else x

        named = named or {}
        if any(map(_varies, (*given, *named.values()))):
            given, named = map(copied, given), {key: copied(x) for key, x in named.items()}
        return function(*given, **named)


def trace(model: TorchModel, tokens: Tokens, layer: int, objective: Objective) -> Trace:
    """Does what `Network.trace` promises. Without blocks, the states are the embeddings."""
    count, length = tokens.ids.shape
    if model.is_quantized:
        states = model.states(tokens, layer) if model.depth else np.zeros((count, length, 0))
        found: Any = model.run(tokens)[0], states, np.full((count, length), np.nan, np.float32)
        return Trace(*found)

    def run(rows: list[int], batch: Tokens) -> tuple[np.ndarray, ...]:
        if model not in _keeps_paths:
            _keeps_paths[model] = bool((_paths(model, True) >= _paths(model, False)).all())
        states: list[Any] = []
        relevance = np.full(batch.ids.shape, np.nan, np.float32)
        with model.at_layer(layer, states.append), _recorded(model, batch, True) as recorded:
            vectors, embedded = recorded
            among_all = np.zeros((count, vectors.shape[1]), np.float32)
            among_all[rows] = to_numpy(vectors)
            if _keeps_paths[model] and _is_linear(vectors):
                pull = torch.tensor(np.asarray(_slopes(objective, among_all))[rows]).to(vectors)
                leaves = [x for _, x in embedded]
                slopes = torch.autograd.grad(vectors, leaves, pull, materialize_grads=True)
                relevance, sizes = np.zeros((2, *batch.ids.shape), np.float32)
                for (ids, x), slope in zip(embedded, slopes, strict=True):
                    relevance += _by_token(ids, (slope * x).float().sum(-1), batch)
                    sizes += _by_token(ids, slope.abs().sum(-1), batch)
                relevance[~(sizes.any(axis=1) & np.isfinite(sizes).all(axis=1))] = np.nan
        own = to_numpy(states[0] if states else embedded[0][1])
        return among_all[rows], padded_to(own, length), padded_to(relevance, length)

    return Trace(*model.by_group(tokens, run))


@contextlib.contextmanager
def _recorded(
    model: TorchModel, batch: Tokens, linearized: bool
) -> Iterator[tuple[Any, list[tuple[Any, Any]]]]:
    """Yields the last vectors, and each look-up's ids and embeddings, on which they depend."""
    table, embedded = _token_table(model.module), []

    def as_leaf(_: object, given: tuple[Any, ...], result: Any) -> Any:
        embedded.append((given[0], result.detach().requires_grad_()))
        return embedded[-1][1].clone()

    hooks = []
    for part in model.module.modules():
        # An encoder-decoder reads each token twice, through two modules that share one table.
        if part is table or (isinstance(part, torch.nn.Embedding) and part.weight is table.weight):
            hooks.append(part.register_forward_hook(as_leaf))
        elif linearized and _ACTIVATION_CLASSES.search(f"{part.__module__}.{type(part).__name__}"):
            hooks.append(part.register_forward_hook(lambda _, xs, y: _proportional(xs[0], y)))
    with torch.inference_mode(False), torch.enable_grad(), _frozen(model.module):
        with hooked(hooks), _Savable(), _Linearized() if linearized else contextlib.nullcontext():
            vectors, _ = model.vectors_and_logits(batch)
        yield vectors, embedded


def _is_linear(result: Any) -> bool:
    """Says whether no step of the backward pass depends on a value that varies with the text."""
    waiting, seen = [result.grad_fn], {None}
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        waiting += [earlier for earlier, _ in step.next_functions]
        is_own_code = isinstance(step, torch.autograd.function.BackwardCFunction)
        if is_own_code or "NotImplemented" in step.name():
            return False  # What it computes can't be seen.
        kept = (getattr(step, name) for name in dir(step) if name.startswith("_saved_"))
        if not _LINEAR_STEPS.match(step.name()) and any(map(_varies, kept)):
            return False
    return result.grad_fn is not None


def _paths(model: TorchModel, linearized: bool) -> Bool[np.ndarray, " n"]:
    """Says, for each block and each token of a short text, whether the last token hears of it."""
    calls: list[tuple[Any, Any]] = []

    def note(_: object, given: tuple[Any, ...], named: dict[str, Any], result: Any) -> None:
        after = result if torch.is_tensor(result) else result[0]
        calls.append((given[0] if given else named["hidden_states"], after))

    reached = [np.zeros(0, bool)]
    hooks = [block.register_forward_hook(note, with_kwargs=True) for block in model.blocks]
    with hooked(hooks), _recorded(model, model.probe, linearized):
        for before, after in calls:
            slope = torch.zeros_like(before)
            if before.requires_grad and after.requires_grad:
                last = after.flatten(end_dim=-2)[-1]
                pull = torch.arange(len(last)).to(last)  # A norm would cancel an even one.
                (slope,) = torch.autograd.grad(
                    last, before, pull, retain_graph=True, materialize_grads=True
                )
            reached.append(to_numpy(slope).any(axis=-1).ravel())
    return np.concatenate(reached)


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


def _by_token(looked_up: Any, found: Any, batch: Tokens) -> Float[np.ndarray, "B P"]:
    """Moves what was found for an embedding module's ids to the places of the batch's tokens."""
    ids, parts = looked_up.cpu().numpy(), to_numpy(found)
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
    result = result + (z - fixed) * (result / torch.where(fixed == 0, 1, fixed))
    if result.grad_fn:
        result.grad_fn.metadata["is_activation"] = True
    return result


def _steps_from_activation(value: Any) -> float:
    """Counts the steps back to an activation, as long as each has a single input."""
    step, count = value.grad_fn, 0
    while step and "is_activation" not in step.metadata:
        inputs = [earlier for earlier, _ in step.next_functions if earlier]
        step, count = inputs[0] if len(inputs) == 1 else None, count + 1
    return count if step else math.inf


def _varies(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _constant(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
