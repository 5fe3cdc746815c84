"""Playing the training envs, a round at a time."""
