"""What the concepts fitted inside a model are: their scores, keywords, highlights and names."""
