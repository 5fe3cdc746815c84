"""What the trainer asks of whatever gives it rounds. `training/build.py` chooses one for a run."""

from dataclasses import dataclass
from typing import Any, Protocol

from rltrain.data.rollout import Rollout


@dataclass(frozen=True)
class Inexact:
    """Why a resumed run may not go on as the unbroken one would have."""

    reason: str
    episodes_restarted: bool = False  # else the envs went on, but perhaps from another state


class Collector(Protocol):
    """Gives a round at a time. The policy's weights do not change within a round."""

    step: int  # the steps so far, over all envs and ranks
    seconds: dict[str, float]  # what each part of the latest round took, `envs` among them
    inexact: Inexact | None  # set by `load_state_dict`

    def begin_round(self, progress: float) -> bool:
        """Start the next round ahead of `collect`. True if it goes on without this process."""

    def collect(self, progress: float = 0.0) -> Rollout:
        """The next round. `progress` is the share of the run that is done."""

    def needs_the_policy(self) -> bool:
        """Whether the next round asks the policy for any action."""

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next round depends on."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from that."""
