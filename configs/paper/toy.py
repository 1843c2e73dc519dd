"""The toy benchmark with the CNN of Appendix D.2. The canvas and the pooling are our choice.

python -m hiconcept_jax.train --config=configs/paper/toy.py

It needs an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.layer = 0  # The grid of cells.
    config.data.source = "toy"
    config.data.max_rows = 60_000
    config.data.p_cor = 0.5
    config.finetune.update(architecture="toy_cnn", multi_label=True, dropout=0.0, clip_norm=0.0)
    config.finetune.update(epochs=100.0, batch_size=128, learning_rate=3e-4)
    config.finetune.update(warmup_share=0.0, final_rate_share=1.0)
    config.finetune.sizes.update(canvas=256, width=64, depth=3, kernel=5, pool=4)
    config.concepts.steps = 100 * (42_000 // 128)  # 100 epochs.
    return config
