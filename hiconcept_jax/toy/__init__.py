"""The toy benchmark: pictures of shapes, whose labels have known causes."""
