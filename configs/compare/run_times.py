"""Table 9: how long each method takes to fit.

    python -m hiconcept_jax.compare --config=compare/run_times --workdir=runs/run_times

docs/results.md has the result.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("imdb_full")
    config.compare.methods = preset("compare/ag_news_models").compare.methods
    config.scores.update(shapley_masks=0, coherence=False)
    return config
