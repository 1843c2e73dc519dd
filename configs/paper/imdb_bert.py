"""BERT-base, fine-tuned on IMDB as in Table 8.

python -m hiconcept_jax.train --config=configs/paper/imdb_bert.py

It needs an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.max_length = 512
    config.data.source = "stanfordnlp/imdb"
    config.finetune.base = "google-bert/bert-base-uncased"
    config.finetune.update(seed=42, batch_size=8, learning_rate=3e-4, warmup_share=0.1)
    config.finetune.epochs = 15_468 / (17_500 // 8)  # The paper counts steps.
    config.concepts.steps = 100 * (17_500 // 128)  # 100 epochs.
    return config
