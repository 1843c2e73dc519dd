"""Words, their places in a text, and edits of a string. No I/O."""
