"""Word-level concepts inside the SST-2 DistilBERT, tested by editing real reviews.

python -m hiconcept_jax.train --config=configs/imdb_words.py --workdir=runs/words
python -m hiconcept_jax.verify --workdir=runs/words

About 10 minutes on two cores. Expect concepts such as "not", "but" and "bad", and an agreement
near 0.9.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("imdb_full")
    config.model.max_length = 96
    config.data.max_rows = 500
    config.concepts.update(method="grounded", count=16)
    config.concepts.dead_below = 0.0  # A word can be absent from 50 validation rows by chance.
    return config
