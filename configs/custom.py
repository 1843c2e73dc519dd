"""Your own classifier on your own texts.

    python -m hiconcept_jax.train --config=custom \\
        --config.model.name=HUB_ID_OR_FOLDER --config.data.source=texts.csv

It reads every row. Add --config.data.max_rows=2000 for a first look at a large file.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config


def get_config() -> ConfigDict:
    return default_config()
