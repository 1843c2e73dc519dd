"""AOPC, log-odds and cohesion of every word method, for an LSTM, a CNN and a BERT on IMDB.

    python -m hiconcept_jax.compare --config=compare/phrases --workdir=runs/phrases

partition_shap needs the `benchmarks` extra. docs/results.md has the result.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config
from hiconcept_jax.attribution.phrases.settings import METHOD_NAMES


def get_config() -> ConfigDict:
    config = default_config()
    config.compare.configs = ("imdb_lstm", "imdb_cnn", "imdb_small_bert")
    config.compare.methods = METHOD_NAMES
    config.compare.seeds = ("0",)
    config.data.max_rows = 1200
    config.phrases.update(texts=200, max_words=20, samples=300)
    return config
