"""SmolLM2-135M, with four in-context examples, on 1,000 IMDB reviews.

python -m hiconcept_jax.train --config=configs/imdb_llama.py

About 9 minutes on two cores. Expect a classifier accuracy near 0.68, a recovering accuracy
near 0.89 and CACE near 0.04.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config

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
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.model.prompt = PROMPT
    config.model.label_words = ("negative", "positive")
    config.model.max_length = 248  # The prompt, and about 128 tokens of text.
    config.data.source = "stanfordnlp/imdb"
    config.data.max_rows = 1000
    # A prompted model's answer is a small part of its last vector, which a threshold would hide.
    config.concepts.update(threshold=0.0, conceptshap_threshold=0.0, removal="sampled")
    config.concepts.update(prediction_weight=20.0, causal_weight=5.0)
    return config
