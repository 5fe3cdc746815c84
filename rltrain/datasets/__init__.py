"""Recorded episodes: reading them, checking them against an env, and writing them."""
