"""Returns, distributions, moments and schedules."""
