"""Fine-tunes a classifier, or trains one from scratch."""
