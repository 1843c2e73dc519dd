"""The `Classifier`, the objects that users give as one, and the predictor. It imports no JAX."""
