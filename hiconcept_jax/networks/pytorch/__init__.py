"""Classifiers that run in PyTorch. `adapter.py` imports it late."""
