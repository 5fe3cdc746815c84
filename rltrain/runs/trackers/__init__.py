"""Where a run's metrics go beside its own files. `Tracker` is what one has to offer."""

from rltrain.runs.trackers.interface import TrackedRun, Tracker

__all__ = ["TrackedRun", "Tracker"]
