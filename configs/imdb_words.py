"""Word-level concepts inside the SST-2 DistilBERT, tested by editing real reviews.

python -m hiconcept_jax.train --config=configs/imdb_words.py --workdir=runs/words
python -m hiconcept_jax.verify --workdir=runs/words
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("imdb")
    config.model.max_length = 96
    config.data.max_rows = 500
    config.concepts.update(method="grounded", count=16)
    return config
