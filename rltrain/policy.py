"""A trained policy: from one raw observation to one env action."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.errors import BadInput, suggest
from rltrain.networks.actor_critic import ActorCritic, Architecture
from rltrain.options import parse
from rltrain.runs.storage import DamagedFile, load_tensors

CHECKPOINTS = ("last", "best")


class Policy:
    """Acts on the CPU. `origin` holds the `step`, `seed` and `env` section of its run."""

    def __init__(self, model: ActorCritic, origin: dict[str, Any], seed: int | None = None) -> None:
        self.model = model.eval()
        self.origin = origin
        self._generator = np.random.default_rng(seed)

    def reset(self) -> None:
        """Call at each episode's start. A policy without memory has nothing to forget."""

    @torch.no_grad()
    def act(self, obs: Any, *, deterministic: bool = True) -> Any:
        head = self.model.actor.head
        noise = torch.zeros(1, head.size)
        if not deterministic:
            noise = torch.from_numpy(head.draw_noise(self._generator, [1]))
        action, _, _ = self.model.actor(self._batch(obs), noise)
        return self.model.architecture.actions.for_envs(action.numpy())[0]

    @torch.no_grad()
    def value(self, obs: Any) -> float:
        """The discounted return that the critic expects, in the env's reward units."""
        normalized = self.model.actor.normalizer(self._batch(obs))
        return float(self.model.value(normalized) * self.model.critic.unit)

    def _batch(self, obs: Any) -> dict[str, torch.Tensor]:
        arrays = self.model.architecture.observations.flatten(obs)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


def snapshot(model: ActorCritic, origin: dict[str, Any]) -> dict[str, Any]:
    """The contents of a policy file, as a copy that later training leaves alone."""
    return {
        "architecture": model.architecture.model_dump(),
        "weights": {name: t.to("cpu", copy=True) for name, t in model.state_dict().items()},
        "origin": origin,
    }


def load(
    path: str | os.PathLike[str], checkpoint: str | None = None, *, seed: int | None = None
) -> Policy:
    """Load a policy file, or the `last` (default) or `best` policy of a run folder.

    No code that the file holds or names is run. `seed` makes sampled actions repeat.
    """
    file = _policy_file(Path(path).expanduser(), checkpoint)
    contents = load_tensors(file, "policy")
    try:
        with torch.random.fork_rng(devices=[]):  # initialising would move the caller's generator
            model = ActorCritic(parse(Architecture, contents["architecture"]))
        model.load_state_dict(contents["weights"])
        return Policy(model, contents["origin"], seed)
    except (BadInput, KeyError, RuntimeError) as error:
        raise DamagedFile(f"{file} does not hold a whole policy: {error}") from None


def _policy_file(path: Path, checkpoint: str | None) -> Path:
    if not path.exists():
        raise BadInput(f"{path} does not exist. Give a run's folder or a policy file.")
    if not path.is_dir():
        if checkpoint is not None:
            raise BadInput(f"checkpoint={checkpoint} needs a run's folder, but {path} is a file.")
        return path
    checkpoint = checkpoint or "last"
    if checkpoint not in CHECKPOINTS:
        raise BadInput(f"Unknown checkpoint {checkpoint}. {suggest(checkpoint, CHECKPOINTS)}")
    file = path / f"{checkpoint}.pt"
    if not file.exists():
        cause = "evaluation" if checkpoint == "best" else "checkpoint"
        raise BadInput(f"{path} has no {file.name}. A run writes it at its first {cause}.")
    return file
