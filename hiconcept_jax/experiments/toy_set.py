"""The toy benchmark (Appendix D.1): five shapes decide the labels, and ten only correlate."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.data.examples import MIN_TEXTS, SPLITS, Examples, deal
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.networks.scratch.scenes import (
    CANVAS,
    COLOURS,
    GLYPH,
    SHAPES,
    SLOTS,
    Placed,
    describe,
)

TOY = "toy"  # Its name as a `data.source`.
ROW_COUNT = 60_000
CAUSES = SHAPES[:5]
CLASS_NAMES = tuple(f"y{number}" for number in range(1, 16))


def toy_examples(settings: DataSettings, class_names: Sequence[str], output: Output) -> Examples:
    """Generates `data.max_rows` scenes, with their labels and splits."""
    require(
        output is Output.MULTI_LABEL and tuple(class_names) in ((), CLASS_NAMES),
        "data.source=toy has 15 labels, so it needs a classifier that was trained on it with "
        "finetune.multi_label=true. Start from --config=toy.",
    )
    count = settings.max_rows or ROW_COUNT
    splits = deal(count, settings)
    require(
        count >= MIN_TEXTS and len(set(splits)) == len(SPLITS),
        f"{count} toy scenes are too few. Raise data.max_rows.",
    )
    texts, labels = generate(count, settings.p_cor, settings.split_seed)
    origin = f"the toy benchmark with p_cor={settings.p_cor}"
    return Examples(texts, np.arange(count), splits, labels, origin, CLASS_NAMES)


def generate(count: int, p_cor: float, seed: int) -> tuple[list[str], Int[np.ndarray, "N 15"]]:
    """Scenes and their labels. A lower count gives a prefix of both."""
    # Unlike Generator, RandomState promises the same numbers in every version of NumPy.
    draws = np.random.RandomState(seed % 2**32).random_sample((count, 5, SLOTS**2))
    for_presence, for_slot, for_colour, for_x, for_y = draws.swapaxes(0, 1)

    causes = for_presence[:, :5] < 0.5
    # Each later shape copies the presence of the shape five before it with probability p_cor.
    near = causes == (for_presence[:, 5:10] < p_cor)
    far = near == (for_presence[:, 10:15] < p_cor)
    present = np.concatenate([causes, near, far], axis=1)

    pitch = CANVAS // SLOTS
    slots = for_slot.argsort(axis=1)
    xs = (slots % SLOTS * pitch + for_x * (pitch - GLYPH + 1)).astype(int).tolist()
    ys = (slots // SLOTS * pitch + for_y * (pitch - GLYPH + 1)).astype(int).tolist()
    colours = np.array(list(COLOURS), object)[(for_colour * len(COLOURS)).astype(int)]

    def scene(row: int) -> list[Placed]:
        in_reading_order = sorted(np.flatnonzero(present[row]), key=slots[row].__getitem__)
        return [
            Placed(SHAPES[s], colours[row, s], xs[row][s], ys[row][s]) for s in in_reading_order
        ]

    return [describe(scene(row)) for row in range(count)], label_rules(causes)


def label_rules(causes: Bool[np.ndarray, "N 5"]) -> Int[np.ndarray, "N 15"]:
    """The rules of Yeh et al. (2020)."""
    z1, z2, z3, z4, z5 = causes.T
    labels = [
        ~(z1 & z3) | z4,
        z2 | (z3 & z4),
        (z4 & z5) | (z2 & z3),
        z1 ^ z2,
        z2 | z5,
        ~(z1 | z4 | z5),
        (z2 & z3) ^ z5,
        (z1 & z5) | z2,
        z3,
        (z1 | z2) ^ z4,
        ~(z3 | z5),
        z1 | z4 | z5,
        z2 ^ z3,
        ~((z1 & z5) | z4),
        z4 ^ z5,
    ]
    return np.stack(labels, axis=1).astype(np.int32)
