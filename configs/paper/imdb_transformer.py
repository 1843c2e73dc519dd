"""The Transformer of Appendix H.1 on IMDB.

python -m hiconcept_jax.train --config=configs/paper/imdb_transformer.py

It needs an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.max_length = 512
    config.data.source = "stanfordnlp/imdb"
    config.finetune.update(architecture="transformer", dropout=0.2, clip_norm=0.0)
    config.finetune.update(epochs=10.0, batch_size=128, learning_rate=3e-4)
    config.finetune.update(warmup_share=0.0, final_rate_share=0.95**9)
    config.finetune.sizes.update(width=200, depth=6, hidden_width=200, heads=2)
    config.concepts.steps = 100 * (17_500 // 128)  # 100 epochs.
    return config
