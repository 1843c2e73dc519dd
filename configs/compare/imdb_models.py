"""Tables 2 and 7 and Figure 5 for IMDB: every method on four models.

    python -m hiconcept_jax.compare --config=compare/imdb_models --workdir=runs/imdb_models

docs/results.md has the result and the run time.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.compare.configs = ("imdb_transformer", "imdb", "imdb_t5", "imdb_llama")
    config.compare.methods = (
        "hiconcept",
        "conceptshap",
        "pca",
        "kmeans",
        "tcvae",
        "ica",
        "semi_nmf",
        "topk_sae",
        "random",
    )
    # HI-concept takes the strongest causal weight that keeps these floors on validation rows.
    config.concepts.update(
        causal_weight=8.0, min_recovering_accuracy=0.98, min_explained_variance=0.5
    )
    config.scores.shapley_masks = 0
    return config
