"""The modules that policies are made of."""
