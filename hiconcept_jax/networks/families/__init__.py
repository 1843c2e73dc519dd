"""The pretrained architectures that run in Flax, one to a file. `table.py` lists them."""
