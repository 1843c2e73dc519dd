"""Methods that find concepts, one to a file."""
