"""The paper's Llama 7B on AG-News articles (Appendix H.3), with a prompt of our own.

python -m hiconcept_jax.train --config=configs/paper/ag_news_llama.py

It needs an accelerator that holds 14 GB of weights, and has not been run.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.name = "huggyllama/llama-7b"
    config.model.dtype = "bfloat16"
    prompt = preset("ag_news_llama").model.prompt
    config.model.prompt = prompt.replace("Politics", "World").replace("Finance", "Business")
    config.model.label_words = ("World", "Sports", "Business", "Technology")
    config.model.class_names = ("World", "Sports", "Business", "Sci/Tech")
    config.model.max_length = 740  # The prompt, and about 500 tokens of text.
    config.data.source = "fancyzhx/ag_news"
    config.concepts.steps = 100 * (84_000 // 128)  # 100 epochs.
    return config
