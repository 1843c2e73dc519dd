"""Tables 2 and 7 and Figure 5 for AG-News: every method on four models.

    python -m hiconcept_jax.compare --config=compare/ag_news_models --workdir=runs/ag_news_models

docs/results.md has the result and the run time.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.compare.configs = ("ag_news_transformer", "ag_news", "ag_news_t5", "ag_news_llama")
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
