"""The main job: the SST-2 DistilBERT on 1,000 IMDB reviews.

python -m hiconcept_jax.train --config=configs/imdb.py

About 5 minutes on two cores. Expect a classifier accuracy near 0.89, a recovering accuracy
near 0.99 and CACE near 0.10.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    config.model.max_length = 256
    config.data.source = "stanfordnlp/imdb"
    config.data.max_rows = 1000
    config.data.test_share = 0.4  # The fit needs few rows, and its figures need 400.
    return config
