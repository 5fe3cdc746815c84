"""Stands in for `migrations.py` until its last importers have followed."""

from rltrain.config.migrations import *  # noqa: F403
