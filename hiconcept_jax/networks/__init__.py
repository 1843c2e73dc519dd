"""Classifiers whose insides can be read: in Flax, in PyTorch, or trained here."""
