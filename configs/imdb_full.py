"""The main job on 2,000 reviews, as the tables of docs/results.md have it.

python -m hiconcept_jax.train --config=imdb_full

Expect a recovering accuracy near 0.99 and CACE near 0.10.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("imdb")
    config.data.update(max_rows=2000, test_share=0.2)
    return config
