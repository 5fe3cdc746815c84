"""Composes configs with Hydra, and hands plain values to everything else."""
