"""The methods that train a concept bottleneck, and what they share."""
