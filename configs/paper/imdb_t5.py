"""T5, fine-tuned on IMDB as in Appendix H.3. The size and the prompt are our choice.

python -m hiconcept_jax.train --config=configs/paper/imdb_t5.py

It needs an accelerator, and has not been run at this size.
"""

from ml_collections import ConfigDict

from hiconcept_jax import preset


def get_config() -> ConfigDict:
    config = preset("paper/base")
    config.model.max_length = 512
    config.model.prompt = "Movie review: {text} Sentiment:"
    config.model.label_words = ("negative", "positive")
    config.data.source = "stanfordnlp/imdb"
    config.finetune.base = "google-t5/t5-base"
    config.finetune.batch_size = 80  # The paper accumulates eight batches of ten.
    config.finetune.update(epochs=2.0, learning_rate=3e-4, warmup_share=0.0)
    config.concepts.steps = 100 * (17_500 // 128)  # 100 epochs.
    return config
