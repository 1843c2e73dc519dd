"""The toy set with its score, and the scoring of a study."""
