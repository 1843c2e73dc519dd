"""Classifiers that run in PyTorch. Only `module.py` imports it."""
