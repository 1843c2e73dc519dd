"""Which concepts does a language model's prediction really depend on?"""
