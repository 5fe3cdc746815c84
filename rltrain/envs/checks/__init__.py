"""Checks of an env and its data, before anything learns from them."""
