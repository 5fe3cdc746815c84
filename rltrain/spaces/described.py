"""A Gymnasium space for an env of ours that knows its own description."""

from typing import Any

from gymnasium import Space


class Described(Space):
    """`describe_observations` and `describe_actions` answer with its `description`."""

    def __init__(self, description: Any) -> None:
        super().__init__()
        self.description = description
