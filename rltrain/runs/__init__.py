"""The run folder and everything that a run writes or shows."""
