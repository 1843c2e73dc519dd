"""An LSTM's state, taken apart: CD (Murdoch, Liu and Yu 2018), and cell decomposition."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.core.scoring import full_precision
from hiconcept_jax.explain.phrases.game import Attribution, Span
from hiconcept_jax.explain.phrases.masking import MaskedText
from hiconcept_jax.explain.phrases.perturbation import Scores
from hiconcept_jax.networks.scratch.lstm import LSTM, Hidden
from hiconcept_jax.networks.tokenizing.tokens import Tokens

_ALL_SPANS_UP_TO = 44  # Words. Their 990 spans still fit one pass.
_LONGEST_OTHERWISE = 6
_MOST_AT_ONCE = 1024


def cd(text: MaskedText) -> Attribution:
    """Scores every phrase or, in a long text, every short one."""
    longest = text.count if text.count <= _ALL_SPANS_UP_TO else _LONGEST_OTHERWISE
    bounds = [(a, a + size) for size in range(1, longest + 1) for a in range(text.count - size + 1)]
    scores = phrase_scores(text, bounds)
    phrases = [Span(*span, score) for span, score in zip(bounds, scores.tolist(), strict=True)]
    return Attribution(scores[: text.count], phrases=phrases)


def phrase_scores(text: MaskedText, bounds: Sequence[tuple[int, int]]) -> Float[np.ndarray, " M"]:
    """What each phrase alone adds to the predicted class's lead in logits over the runner-up."""
    require(
        isinstance(getattr(text, "body", None), LSTM),
        "Contextual Decomposition needs explainer.masked(text) of an LSTM classifier.",
    )
    require(
        len(bounds) and all(0 <= start < end <= text.count for start, end in bounds),
        f"Give one or more phrases as (start, end), with 0 ≤ start < end ≤ {text.count}.",
    )
    text.calls += len(bounds)
    inside = np.array([text.owners[start:end].any(axis=0) for start, end in bounds])
    size = min(_MOST_AT_ONCE, 4 ** -(-max(len(bounds) - 1, 15).bit_length() // 2))
    groups = np.pad(inside, ((0, -len(inside) % size), (0, 0))).reshape(-1, size, inside.shape[1])
    with full_precision():
        parts = [np.asarray(decompose(text.body, text.tokens, group)[0]) for group in groups]
    return np.concatenate(parts)[: len(bounds)] @ _lead(text)


@quick_jit
def decompose(network: LSTM, tokens: Tokens, phrases: Bool[Array, "M P"]) -> tuple[Hidden, Hidden]:
    """β and γ of one text's last state: the part due to each phrase alone, and the rest."""
    inputs = network.words[tokens.ids[0]] @ network.gates.weight
    biases = jnp.split(jnp.asarray(network.gates.bias), 4)

    def step(before: tuple[Hidden, ...], at: tuple[Array, ...]) -> tuple[tuple[Hidden, ...], None]:
        (beta, gamma, own_cell, other_cell), (x, inside, real) = before, at
        own = jnp.split(beta @ network.recurrent + inside * x, 4)
        other = jnp.split(gamma @ network.recurrent + ~inside * x, 4)
        in_i, in_f, in_g, in_o = zip(own, other, biases, strict=True)
        i, own_i, bias_i = _linearise(jax.nn.sigmoid, *in_i)
        f, own_f, bias_f = _linearise(jax.nn.sigmoid, *in_f)
        g, own_g, bias_g = _linearise(jnp.tanh, *in_g)
        o = jax.nn.sigmoid(sum(in_o))
        cell = f * (own_cell + other_cell) + i * g
        written = own_i * (own_g + bias_g) + bias_i * own_g + inside * bias_i * bias_g
        own_cell = (own_f + bias_f) * own_cell + written
        other_cell = cell - own_cell
        beta = o * (jnp.tanh(own_cell) + jnp.tanh(cell) - jnp.tanh(other_cell)) / 2
        after = (beta, o * jnp.tanh(cell) - beta, own_cell, other_cell)
        return jax.tree.map(lambda new, old: jnp.where(real, new, old), after, before), None

    def one(phrase: Bool[Array, " P"]) -> tuple[Hidden, Hidden]:
        start: tuple[Hidden, ...] = (jnp.zeros(len(network.recurrent)),) * 4
        beta, gamma, _, _ = jax.lax.scan(step, start, (inputs, phrase, tokens.mask[0]))[0]
        return beta, gamma

    return jax.vmap(one)(phrases)


def cell_decomposition(text: MaskedText) -> Scores:
    """What each word wrote into the cell and was not forgotten (Murdoch and Szlam 2017)."""
    text.calls += 1
    with full_precision():
        return text.per_word(np.asarray(cell_parts(text.body, text.tokens)) @ _lead(text))


@quick_jit
def cell_parts(network: LSTM, tokens: Tokens) -> Float[Array, "P H"]:
    """They sum to the last state."""

    def step(before: tuple[Hidden, ...], at: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (hidden, cell, _), (x, real) = before, at
        i, f, g, o = jnp.split(x + hidden @ network.recurrent, 4)
        f, o = jnp.where(real, jax.nn.sigmoid(f), 1), jnp.where(real, jax.nn.sigmoid(o), before[2])
        cell = f * cell + real * jax.nn.sigmoid(i) * jnp.tanh(g)
        return (o * jnp.tanh(cell), cell, o), (cell, f)

    steps = (network.gates(network.words[tokens.ids[0]]), tokens.mask[0])
    start = (jnp.zeros(len(network.recurrent)),) * 3
    (_, _, last_gate), (cells, forgets) = jax.lax.scan(step, start, steps)
    later = jax.lax.cumprod(jnp.concatenate([forgets[1:], jnp.ones_like(forgets[:1])]), 0, True)
    return last_gate * jnp.diff(jnp.tanh(cells * later), axis=0, prepend=0)


def _linearise(
    activation: Callable[[Array], Array], own: Hidden, other: Hidden, bias: Hidden
) -> tuple[Hidden, Hidden, Hidden]:
    """The gate, and the phrase's and the bias's parts of it: a mean over orders, bias first."""
    whole, base = activation(own + other + bias), activation(bias)
    return whole, (activation(own + bias) - base + whole - activation(other + bias)) / 2, base


def _lead(text: MaskedText) -> Float[np.ndarray, " H"]:
    weight = np.asarray(text.body.classifier.weight, float)
    if text.head.output is Output.MULTI_LABEL:
        return weight[:, text.target]
    runner_up = np.argsort(-text.probabilities, kind="stable")[1]
    return weight[:, text.target] - weight[:, runner_up]
