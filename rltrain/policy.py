"""A trained policy: from one raw observation to one env action."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.envs.spaces import TASK, DiscreteActions, Observations
from rltrain.errors import BadInput, suggest
from rltrain.networks.actor_critic import ActorCritic, ActorQ, Architecture, Model, make_model
from rltrain.networks.heads import BoxHead
from rltrain.options import parse
from rltrain.runs.storage import DamagedFile, load_tensors

CHECKPOINTS = ("last", "best")


class Policy:
    """Acts on the CPU. `origin` holds the `step`, `seed` and `env` section of its run."""

    def __init__(self, model: Model, origin: dict[str, Any], seed: int | None = None) -> None:
        self.model = model.eval()
        self.origin = origin
        self._generator = np.random.default_rng(seed)

    def reset(self) -> None:
        """Call at each episode's start. A policy without memory has nothing to forget."""

    @torch.no_grad()
    def act(self, obs: Any, *, deterministic: bool = True, task: int | None = None) -> Any:
        """`obs` may lack its privileged keys. `task` is a position in `env.tasks`."""
        architecture, head = self.model.architecture, self.model.actor.head
        noise = torch.zeros(1, head.size)
        if not deterministic:
            noise = torch.from_numpy(head.draw_noise(self._generator, [1]))
        batch = _batch(architecture.observations.for_actor(), obs, task)
        return architecture.actions.for_envs(self.model.actor(batch, noise)[0].numpy())[0]

    @torch.no_grad()
    def value(self, obs: Any, action: Any = None, *, task: int | None = None) -> float:
        """The discounted return that the critic expects, in the env's reward units.

        A critic of actions values `action`, by default the policy's own; an ensemble's mean.
        """
        model, architecture = self.model, self.model.architecture
        batch = model.actor.normalizer(_batch(architecture.observations, obs, task))
        if isinstance(model, ActorCritic):
            if action is not None:
                raise BadInput("This policy's critic values states. Leave the action out.")
            value = model.value(batch)
        else:
            action = self.act(obs, task=task) if action is None else action
            value = self._action_value(batch, np.array(action))
        return float(value * model.reward_unit[task or 0])

    def _action_value(self, batch: dict[str, torch.Tensor], action: np.ndarray) -> torch.Tensor:
        model, head, space = self.model, self.model.actor.head, self.model.architecture.actions
        if isinstance(space, DiscreteActions):
            if action.size == 1 and action.item() - space.start in range(space.choices):
                return head(model.actor.body(batch)).values[0, int(action.item()) - space.start]
        elif isinstance(model, ActorQ) and isinstance(head, BoxHead) and action.size == head.size:
            unit = head.bounds.inverse(torch.from_numpy(action).float().reshape(1, -1))
            return model.critic.values(model.critic(batch, unit)).mean()
        raise BadInput(f"{action} is not an action of {space}.")


def _batch(observations: Observations, obs: Any, task: int | None) -> dict[str, torch.Tensor]:
    batch = {key: torch.from_numpy(array) for key, array in observations.flatten(obs).items()}
    tasks = observations.tasks()
    if (task is not None or tasks > 1) and task not in range(tasks):
        raise BadInput(f"task={task} should be a number from 0 to {tasks - 1}.")
    return batch | {TASK: torch.tensor([task])} if tasks > 1 else batch


def snapshot(model: Model, origin: dict[str, Any]) -> dict[str, Any]:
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
            model = make_model(parse(Architecture, contents["architecture"]))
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
    if (path / "multirun.yaml").exists() and not file.exists():
        raise BadInput(f"{path} is a sweep. Name one of the runs in it.")
    if not file.exists():
        cause = "evaluation" if checkpoint == "best" else "checkpoint"
        raise BadInput(f"{path} has no {file.name}. A run writes it at its first {cause}.")
    return file
