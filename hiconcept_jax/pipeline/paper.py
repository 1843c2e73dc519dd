"""The concept settings of the paper's Appendix B, which the presets in configs/paper/ share."""

from ml_collections import ConfigDict

_EPOCHS, _BATCH_SIZE = 100, 128


def use_paper_settings(config: ConfigDict, train_rows: int) -> None:
    config.concepts.update(
        steps=_EPOCHS * (train_rows // _BATCH_SIZE),
        batch_size=_BATCH_SIZE,
        batch_positions=_BATCH_SIZE * 1024,
        learning_rate=3e-4,
        final_rate_share=1.0,
        hidden_width=500,
        prediction_weight=1.0,
        autoencoding_weight=1.0,
        removal="random",
    )
