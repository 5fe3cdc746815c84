"""`env.restarts`: counts the envs that a run has made anew, and says when no more are allowed."""

from dataclasses import dataclass
from typing import Any

from rltrain.errors import EnvFailure, Notify, ignore
from rltrain.system.failures import scrubbed


@dataclass
class Restarts:
    """One count for all of a run's envs, those of its evaluations too."""

    notify: Notify = ignore
    count: int = 0

    def add(self, failure: EnvFailure, limit: int) -> None:
        """Count a restart, or raise the `failure` if there have been `limit` already."""
        if self.count >= limit:
            raise failure
        self.count += 1
        cause = failure.last_line_of_cause()
        self.notify(scrubbed(f"Restart {self.count:,} of {limit:,}: {failure} {cause}".rstrip()))

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
