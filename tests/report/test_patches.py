import io

import numpy as np
from PIL import Image

from hiconcept_jax.report.run_page import patches_png


def test_each_concept_gets_a_row_of_its_patches():
    patches = np.zeros((2, 3, 4, 4, 3), np.uint8)
    patches[..., 0] = np.arange(1, 7).reshape(2, 3, 1, 1) * 40
    pixels = np.asarray(Image.open(io.BytesIO(patches_png(patches, ["first", "second"]))))
    places = [np.argwhere((pixels == (red, 0, 0)).all(axis=-1))[0] for red in range(40, 280, 40)]
    tops, lefts = np.reshape(places, (2, 3, 2)).transpose(2, 0, 1)
    assert (np.diff(tops, axis=0) > 0).all() and (np.diff(lefts, axis=1) > 0).all()
    assert (pixels[:, : lefts.min()] < 128).any()  # The labels.
