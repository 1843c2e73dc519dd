"""The toy benchmark's pictures, and the texts that stand for them.

A scene travels as a text such as "red cross at 3,10; blue ring at 17,0", so that only the toy
CNN needs to know about pixels. Positions are a shape's top left corner on a canvas of 32 units.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from hiconcept_jax.base.errors import require

CANVAS = 32
SLOTS = 4  # Along each side. A slot holds one shape at most, so shapes never overlap.
GLYPH = 5
EMPTY = "empty"

_DRAWINGS = {
    "cross": "#...# .#.#. ..#.. .#.#. #...#",
    "square": "##### #...# #...# #...# #####",
    "plus": "..#.. ..#.. ##### ..#.. ..#..",
    "triangle": "#.... ##... ###.. ####. #####",
    "diamond": "..#.. .#.#. #...# .#.#. ..#..",
    "disc": ".###. ##### ##### ##### .###.",
    "stripes": "##### ..... ##### ..... #####",
    "bars": "#.#.# #.#.# #.#.# #.#.# #.#.#",
    "tee": "##### ..#.. ..#.. ..#.. ..#..",
    "corner": "....# ....# ....# ....# #####",
    "zigzag": "##### ...#. ..#.. .#... #####",
    "checks": "#.#.# .#.#. #.#.# .#.#. #.#.#",
    "bowtie": "#...# ##.## ##### ##.## #...#",
    "hash": ".#.#. ##### .#.#. ##### .#.#.",
    "slash": "...## ..### .###. ###.. ##...",
}
SHAPES = tuple(_DRAWINGS)  # The paper's z1 to z15.
COLOURS = {
    "red": (255, 70, 70),
    "green": (70, 255, 70),
    "blue": (90, 120, 255),
    "yellow": (255, 230, 50),
    "cyan": (50, 230, 230),
    "magenta": (240, 70, 240),
    "orange": (255, 150, 40),
    "white": (240, 240, 240),
}
_SPRITES = {
    (shape, colour): (
        np.array([[dot == "#" for dot in row] for row in drawing.split()])[..., None] * rgb
    ).astype(np.uint8)
    for shape, drawing in _DRAWINGS.items()
    for colour, rgb in COLOURS.items()
}
_ENTRY = re.compile(rf"({'|'.join(COLOURS)}) +({'|'.join(SHAPES)}) +at +(\d{{1,9}}), *(\d{{1,9}})")
_WORDS = {*SHAPES, *COLOURS, "at", EMPTY}


class Placed(NamedTuple):
    shape: str
    colour: str
    x: int
    y: int
    span: tuple[int, int] = (0, 0)  # Of the shape's name in the text that it was read from.


def describe(scene: Sequence[Placed]) -> str:
    return "; ".join(f"{p.colour} {p.shape} at {p.x},{p.y}" for p in scene) or EMPTY


def parse(text: str) -> list[Placed]:
    """An entry that has lost a word draws nothing, so deleting a shape's name removes it."""
    scene = [Placed(m[2], m[1], int(m[3]), int(m[4]), m.span(2)) for m in _ENTRY.finditer(text)]
    require(
        _WORDS.issuperset(re.findall(r"[^\W\d]+", text))
        and all(max(p.x, p.y) <= CANVAS - GLYPH for p in scene),
        f"{text[:60]!r} is not a toy scene. Use data.source=toy, or write one such as "
        f"'red cross at 3,10; blue disc at 17,0', with positions up to {CANVAS - GLYPH}.",
    )
    return scene


def render(scenes: Sequence[Sequence[Placed]], side: int) -> UInt8[np.ndarray, "N side side 3"]:
    """`side`, in pixels, is a multiple of `CANVAS`."""
    pictures = np.zeros((len(scenes), CANVAS, CANVAS, 3), np.uint8)
    for picture, scene in zip(pictures, scenes, strict=True):
        for shape, colour, x, y, _ in scene:
            picture[y : y + GLYPH, x : x + GLYPH] = _SPRITES[shape, colour]
    return pictures.repeat(side // CANVAS, axis=1).repeat(side // CANVAS, axis=2)
