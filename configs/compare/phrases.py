"""AOPC, log-odds and cohesion of every word method, for an LSTM, a CNN and a BERT on IMDB.

    python -m hiconcept_jax.compare --config=compare/phrases --workdir=runs/phrases

partition_shap needs the `benchmarks` extra. docs/results.md has the result.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.compare.configs = ("imdb_lstm", "imdb_cnn", "imdb_small_bert")
    config.compare.methods = (
        *("hedge", "cd", "acd", "leave_one_out", "gradient", "integrated_gradients"),
        *("cell_decomposition", "attention", "lime", "kernel_shap", "sample_shapley"),
        *("l_shapley", "c_shapley", "partition_shap", "relevance"),
    )
    config.compare.seeds = ("0",)
    config.data.max_rows = 1200
    config.phrases.update(texts=200, max_words=20, samples=300)
    return config
