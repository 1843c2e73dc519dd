"""Says what concepts are: keywords, highlights, names, and explanations of new texts."""
