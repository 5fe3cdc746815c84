"""Wrappers around one env or a vector of envs."""
