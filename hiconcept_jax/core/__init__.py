"""Types, interventions, losses, metrics and the gradient loop. Pure JAX, no I/O."""
