"""Tables 2 and 7 and Figure 5 for IMDB: every method on four models.

    python -m hiconcept_jax.compare --config=compare/imdb_models --workdir=runs/imdb_models

docs/results.md has the result.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("compare/ag_news_models")
    config.compare.configs = ("imdb_transformer", "imdb_full", "imdb_t5", "imdb_llama")
    return config
