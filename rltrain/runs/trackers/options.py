"""The `log` section."""

from typing import Any

from pydantic import Field

from rltrain.config.options import Count, Options


class LogOptions(Options):
    """How often a run logs, and to which trackers."""

    every: Count
    to: list[Any] = Field(default_factory=list)
    project: str | None = None
    tags: list[str] = Field(default_factory=list)
