"""Which words and phrases a prediction rests on. See docs/phrases.md."""
