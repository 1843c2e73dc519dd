"""A picture of each concept's top image patches."""

import io
from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

_TILE, _GAP = 72, 6  # In pixels.


def patches_png(patches: UInt8[np.ndarray, "K n h w 3"], labels: Sequence[str]) -> bytes:
    """One row of patches for each concept, after its label."""
    from PIL import Image, ImageDraw, ImageFont

    rows, columns = patches.shape[:2]
    font, pitch = ImageFont.load_default(14), _TILE + _GAP
    margin = 2 * _GAP + int(max(map(font.getlength, labels), default=0))
    sheet = Image.new("RGB", (margin + columns * pitch, _GAP + rows * pitch), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (label, tiles) in enumerate(zip(labels, patches, strict=True)):
        top = _GAP + row * pitch
        pen.text((_GAP, top + _TILE // 2), label, fill="black", font=font, anchor="lm")
        for column, tile in enumerate(tiles):
            enlarged = Image.fromarray(tile).resize((_TILE, _TILE), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (margin + column * pitch, top))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()
