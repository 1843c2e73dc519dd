"""Finds a model's files, reads its config and weights, and chooses how to run it."""
