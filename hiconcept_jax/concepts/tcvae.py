"""β-TCVAE (Chen et al. 2018), with a Gaussian likelihood. Codes are the posterior means."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from hiconcept_jax.concepts import training
from hiconcept_jax.core.compiling import split_key
from hiconcept_jax.core.concept_model import ConceptModel
from hiconcept_jax.core.descent import Terms
from hiconcept_jax.core.layers import Affine, unit

_WIDTH = 200


@nnx.dataclass
class TCVAE(ConceptModel):
    mean: Float[Array, " D"] = nnx.data()
    deviation: Float[Array, ""] = nnx.data()
    directions: Float[Array, "K D"] = nnx.data()
    encoder: tuple[Affine, ...] = nnx.data()
    decoder: tuple[Affine, ...] = nnx.data()

    @property
    def readout(self) -> Affine:  # type: ignore[override]
        return self.decoder[-1].rescaled(self.deviation, self.mean)

    def posterior(
        self, values: Float[Array, "*rows D"]
    ) -> tuple[Float[Array, "*rows K"], Float[Array, "*rows K"]]:
        """Its mean, and the logarithm of its standard deviation."""
        x = (values - self.mean) / self.deviation
        for layer in self.encoder[:-1]:
            x = jax.nn.relu(layer(x))
        x = self.encoder[-1](x)
        return x[..., : self.count], jnp.clip(x[..., self.count :], -8, 4)

    def codes(self, values: Float[Array, "*rows D"]) -> Float[Array, "*rows K"]:
        return self.posterior(values)[0]

    def features(self, codes: Float[Array, "*rows K"]) -> Float[Array, "*rows H"]:
        for layer in self.decoder[:-1]:
            codes = jnp.tanh(layer(codes))
        return codes


def divergence_terms(
    z: Float[Array, "M K"], mean: Float[Array, "M K"], log_spread: Float[Array, "M K"], total: float
) -> Terms:
    """The three parts of the KL divergence, by minibatch weighted sampling among `total` rows."""
    pairwise = norm.logpdf(z[:, None], mean[None], jnp.exp(log_spread)[None])
    correction = jnp.log(total * len(z))
    joint = logsumexp(pairwise.sum(axis=-1), axis=1) - correction
    factored = jnp.sum(logsumexp(pairwise, axis=1) - correction, axis=-1)
    own = norm.logpdf(z, mean, jnp.exp(log_spread)).sum(axis=-1)
    return {
        "mutual_information": jnp.mean(own - joint),
        "total_correlation": jnp.mean(joint - factored),
        "dimension_wise": jnp.mean(factored - norm.logpdf(z).sum(axis=-1)),
    }


def _loss(
    learned: dict[str, Any], fixed: Any, batch: training.TrainingBatch, key: PRNGKeyArray
) -> Terms:
    frozen, total, beta = fixed
    model = dataclasses.replace(frozen, **learned)
    values = batch.activations.values[:, 0]
    mean, log_spread = model.posterior(values)
    z = mean + jnp.exp(log_spread) * jax.random.normal(key, mean.shape)
    terms = divergence_terms(z, mean, log_spread, total)
    terms["total_correlation"] *= beta
    error = (model.decode(z) - values) / model.deviation
    return {"likelihood": jnp.sum(error**2) / 2 / len(values), **terms}


def _perceptron(key: PRNGKeyArray, *widths: int) -> tuple[Affine, ...]:
    keys = jax.random.split(key, len(widths) - 1)
    return tuple(map(Affine.random, keys, widths, widths[1:]))


def fit(key: PRNGKeyArray, task: training.Task) -> TCVAE:
    train, settings = task.train, task.settings
    encoder_key, decoder_key, descent_key = split_key(key, 3)
    count, width, moments, rows = settings.count, train.width, train.moments(), train.positions()
    layers: dict[str, Any] = {
        "encoder": _perceptron(encoder_key, width, _WIDTH, _WIDTH, 2 * count),
        "decoder": _perceptron(decoder_key, count, _WIDTH, _WIDTH, _WIDTH, width),
    }
    mean, deviation = jnp.asarray(moments.mean), jnp.float32(moments.deviation)
    model = TCVAE(mean, deviation, jnp.zeros((count, width)), **layers)
    fixed = (model, float(len(rows)), settings.tcvae_beta)
    layers = training.run(_loss, layers, fixed, descent_key, task._replace(train=rows))
    model = dataclasses.replace(model, **layers)
    # A latent has no direction of its own, so take the one along which it covaries.
    sample = jnp.asarray(train.sample(4096, seed=0))
    codes = model.codes(sample)
    return dataclasses.replace(model, directions=unit((codes - codes.mean(0)).T @ (sample - mean)))
