"""BERT-base, fine-tuned on AG-News as in Table 8.

python -m hiconcept_jax.train --config=configs/paper/ag_news_bert.py

It needs an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.max_length = 512
    config.data.source = "fancyzhx/ag_news"
    config.finetune.base = "google-bert/bert-base-uncased"
    config.finetune.update(seed=42, batch_size=8, learning_rate=5e-5, warmup_share=0.1)
    config.finetune.epochs = 74_250 / (84_000 // 8)  # The paper counts steps.
    config.concepts.steps = 100 * (84_000 // 128)  # 100 epochs.
    return config
