"""The toy benchmark's CNN (Appendix D.2). Its positions are the cells of the last feature map."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.models.settings import Sizes
from hiconcept_jax.networks.scratch.network import ScratchNetwork
from hiconcept_jax.networks.scratch.scenes import CANVAS, GLYPH, SLOTS, Placed, parse, render
from hiconcept_jax.networks.transformer_layers import Mask, States


@nnx.dataclass
class Convolution(nnx.Module):
    """A convolution that keeps the size, then max pooling and a ReLU."""

    filters: Affine = nnx.data()  # From a window's values, by row, column and channel.
    kernel: int = nnx.static()
    pool: int = nnx.static()

    def __call__(self, x: Float[Array, "B S S I"]) -> Float[Array, "B s s O"]:
        count, side, kernel = len(x), x.shape[1], self.kernel
        # One product with the windows laid out side by side. Inside the gradient loop on a CPU,
        # XLA's own convolution is many times slower.
        margins = ((kernel - 1) // 2, kernel // 2)
        x = jnp.pad(x, ((0, 0), margins, margins, (0, 0)))
        x = jnp.concatenate([x[:, :, shift : shift + side] for shift in range(kernel)], axis=-1)
        x = jnp.concatenate([x[:, shift : shift + side] for shift in range(kernel)], axis=-1)
        y = self.filters(x.reshape(-1, x.shape[-1]))
        windows = y.reshape(count, side // self.pool, self.pool, side // self.pool, self.pool, -1)
        return jax.nn.relu(windows.max(axis=(2, 4)))


@nnx.dataclass
class ToyCNN(ScratchNetwork):
    convolutions: tuple[Convolution, ...] = nnx.data()
    # The dense layer on the flattened grid is held as a part that all cells share, plus each
    # cell's own. It is the same family of maps, but learns a shape once and not once per cell.
    shared: Affine = nnx.data()
    by_cell: Float[Array, "P D H"] = nnx.data()
    classifier: Affine = nnx.data()

    abilities = frozenset({Ability.PICTURES})

    @classmethod
    def random(cls, key: PRNGKeyArray, sizes: Sizes, word_count: int, logit_count: int) -> Self:
        keys, width = iter(jax.random.split(key, sizes.depth + 2)), sizes.width

        def convolution(kernel: int, channels: int) -> Convolution:
            shape = (kernel**2 * channels, width)
            weight = jax.nn.initializers.he_uniform()(next(keys), shape)
            # Filters that sum to zero start out telling patterns apart, not brightness.
            filters = Affine(weight - weight.mean(axis=0), jnp.zeros(width))
            return Convolution(filters, kernel, sizes.pool)

        first = convolution(sizes.first_kernel, 3)
        return cls(
            (first, *(convolution(sizes.kernel, width) for _ in range(sizes.depth - 1))),
            shared=Affine.random(next(keys), width, sizes.hidden_width),
            by_cell=jnp.zeros((grid_side(sizes) ** 2, width, sizes.hidden_width)),
            classifier=Affine.random(next(keys), sizes.hidden_width, logit_count),
        )

    def embed(
        self, batch: UInt8[Array, "B S S 3"], change: States | float = 0.0
    ) -> tuple[States, Mask]:
        x = jnp.asarray(batch, jnp.float32) / 255
        for convolution in self.convolutions:
            x = convolution(x)
        cells = x.reshape(len(x), -1, x.shape[-1])
        return cells, jnp.ones(cells.shape[:2], bool)

    def pool(self, states: States, mask: Mask, layer: int = 0) -> Float[Array, "B H"]:
        count = len(self.by_cell)
        cells = states[:, :count]  # Anything beyond them is padding.
        own = jnp.einsum("bpd,pdh->bh", cells, self.by_cell) / count
        return jax.nn.relu(self.shared(cells.sum(axis=1)) + own)


def grid_side(sizes: Sizes) -> int:
    cell = sizes.pool**sizes.depth
    require(
        sizes.canvas % CANVAS == 0 and sizes.canvas % (SLOTS * cell) == 0,
        f"finetune.sizes.canvas is {sizes.canvas}. Make it a multiple of {CANVAS} and of "
        f"{SLOTS} × pool^depth = {SLOTS * cell}, so that no cell holds two shapes.",
    )
    return sizes.canvas // cell


@dataclasses.dataclass(frozen=True)
class Scenes:
    """The `Inputs` of the toy CNN. Pictures are drawn when they are asked for."""

    scenes: list[list[Placed]]
    sizes: Sizes

    @classmethod
    def read(cls, texts: Sequence[str], sizes: Sizes) -> Self:
        return cls([parse(text) for text in texts], sizes)

    @property
    def lengths(self) -> Int[np.ndarray, " N"]:
        return np.full(len(self.scenes), grid_side(self.sizes) ** 2, np.int32)

    @property
    def truncated(self) -> Bool[np.ndarray, " N"]:
        return np.zeros(len(self.scenes), bool)

    def offsets(self, row: int) -> Int[np.ndarray, "P 2"]:
        """The name of the shape whose centre lies in each cell."""
        side = grid_side(self.sizes)
        spans = np.zeros((side, side, 2), np.int32)
        for placed in self.scenes[row]:
            y, x = (int((edge + GLYPH / 2) * side / CANVAS) for edge in (placed.y, placed.x))
            spans[y, x] = placed.span
        return spans.reshape(-1, 2)

    def batch(self, rows: Int[np.ndarray, " B"], length: int) -> UInt8[np.ndarray, "B S S 3"]:
        return render([self.scenes[row] for row in rows], self.sizes.canvas)

    def patch(self, row: int, cell: int) -> UInt8[np.ndarray, "h h 3"]:
        """The cell's receptive field. Beyond the canvas it is black, as the CNN pads it."""
        sizes = self.sizes
        kernels = [sizes.first_kernel, *[sizes.kernel] * (sizes.depth - 1)]
        before = sum((k - 1) // 2 * sizes.pool**n for n, k in enumerate(kernels))
        after = sum(k // 2 * sizes.pool**n for n, k in enumerate(kernels))
        (picture,) = render([self.scenes[row]], sizes.canvas)
        padded = np.pad(picture, ((before, after), (before, after), (0, 0)))
        stride = sizes.pool**sizes.depth
        top, left = (stride * index for index in divmod(cell, grid_side(sizes)))
        size = before + stride + after
        return padded[top : top + size, left : left + size]
