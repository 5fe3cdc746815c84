"""Envs with several agents, as rows of one batch."""
