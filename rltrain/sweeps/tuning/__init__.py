"""The search for good settings that `rltrain tune` runs."""
