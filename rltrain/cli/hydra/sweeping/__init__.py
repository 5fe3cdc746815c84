"""Turns `-m` into jobs with Hydra's sweepers, and hands them to its launchers."""
