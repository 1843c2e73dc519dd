"""What every other folder needs: errors, kinds of output and safe files. It imports no JAX."""
