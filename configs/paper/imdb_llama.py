"""The paper's Llama 7B on IMDB reviews (Appendix H.3), with a prompt of our own.

python -m hiconcept_jax.train --config=configs/paper/imdb_llama.py

It needs an accelerator that holds 14 GB of weights, and has not been run.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config, preset
from hiconcept_jax.pipeline.paper import use_paper_settings


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "huggyllama/llama-7b"
    config.model.dtype = "bfloat16"
    config.model.prompt = preset("imdb_llama").model.prompt
    config.model.label_words = ("negative", "positive")
    config.model.max_length = 640  # The prompt, and about 500 tokens of text.
    config.data.source = "stanfordnlp/imdb"
    use_paper_settings(config, train_rows=17_500)
    return config
