"""The main job over twenty seeds.

    python -m hiconcept_jax.compare --config=compare/seeds --workdir=runs/seeds

docs/results.md has the result.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("imdb_full")
    config.compare.update(methods=("hiconcept",), seeds=tuple(map(str, range(20))))
    config.scores.update(shapley_masks=0, coherence=False)
    return config
