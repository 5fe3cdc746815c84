"""Observations and actions as plain data and flat arrays. They need no env."""
