"""The one `Trial`, its one test, and the tests file. It imports no JAX."""
