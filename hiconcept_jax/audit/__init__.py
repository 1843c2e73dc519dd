"""Checks of concepts against the real model and the ground truth."""
