"""A mock of Isaac Lab, with the behaviour of its source at version 2.3.2. It needs no Isaac Sim."""

launched = []


class AppLauncher:
    def __init__(self, launcher_args=None, **kwargs):
        launched.append(kwargs)
