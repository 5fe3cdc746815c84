"""Reads Stable-Baselines3's models, without that library."""
