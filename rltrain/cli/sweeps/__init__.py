"""The parts of a sweep. Only `worker` imports torch, and never in the sweep's own process."""
