"""How a Flax loader hands a model over to the PyTorch adapter."""

from hiconcept_jax.core.errors import UserError


class Unported(UserError):
    """The model may be sound, but there is no Flax port of its architecture or file format."""
