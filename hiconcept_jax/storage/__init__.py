"""What is kept on disk: the activation store and checkpoints."""
