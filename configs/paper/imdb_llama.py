"""The paper's Llama 7B on IMDB reviews (Appendix H.3), with a prompt of our own.

python -m hiconcept_jax.train --config=configs/paper/imdb_llama.py

It needs an accelerator that holds 14 GB of weights, and has not been run.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config
from hiconcept_jax.pipeline.paper import use_paper_settings

PROMPT = """\
Each movie review is followed by its sentiment, negative or positive.

Review: I checked my watch all the way through. The jokes fall flat and the plot goes nowhere.
Sentiment: negative

Review: It starts slowly, but the two leads are wonderful and the ending moved me to tears.
Sentiment: positive

Review: A clever, warm film that I would gladly see again.
Sentiment: positive

Review: Good actors are wasted on a lazy script. Skip it.
Sentiment: negative

Review: {text}
Sentiment:"""


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "huggyllama/llama-7b"
    config.model.dtype = "bfloat16"
    config.model.prompt = PROMPT
    config.model.label_words = ("negative", "positive")
    config.model.max_length = 640  # The prompt, and about 500 tokens of text.
    config.data.source = "stanfordnlp/imdb"
    use_paper_settings(config, train_rows=17_500)
    return config
