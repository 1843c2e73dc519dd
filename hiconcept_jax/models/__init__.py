"""The classifiers that can be explained."""
