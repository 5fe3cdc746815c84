"""What every adapter offers, and how `env.kwargs` reaches a simulator's config."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode

from rltrain.errors import BadInput, suggest

Step = tuple[Any, Any, Any, Any, dict[str, Any]]  # as a batched env returns it

_PRIVILEGED = ("critic", "privileged", "teacher")  # in the name of a group of observations


class Simulator(ABC):
    """A batched env on torch tensors, which resets an env in the step in which its episode ends.

    It is trusted to keep to that, so it is never probed. `metadata` declares the rest, as for any
    batched env: see docs/vector-envs.md.
    """

    def __init__(self, observations: Space, actions: Space, **metadata: Any) -> None:
        self.single_observation_space, self.single_action_space = observations, actions
        groups = observations.spaces if isinstance(observations, spaces.Dict) else {}
        privileged = [name for name in groups if any(word in name for word in _PRIVILEGED)]
        self.metadata = {
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "privileged": privileged if len(privileged) < len(groups) else [],
            **metadata,
        }

    @abstractmethod
    def reset(self, seed: int | None, options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        """Start all episodes, or those in `options["reset_mask"]`. No curriculum moves."""

    @abstractmethod
    def step(self, actions: Any) -> Step:
        """`info` has `final_obs` if the simulator can give it, and `log` if it logs anything."""

    @abstractmethod
    def stagger(self, shares: np.ndarray) -> None:
        """Count this share of each env's time limit as gone."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All of its state, or with `metadata["whole_state"] = False` only its curriculum."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def render(self) -> Any:
        """An RGB image of the first env."""
        raise BadInput("This simulator cannot render. Leave the video out.")


def space_of(batch: Any) -> Space:
    """The space of one row of a batch of observations, which may be nested in dicts."""
    if hasattr(batch, "items"):
        return spaces.Dict({key: space_of(value) for key, value in batch.items()})
    if str(batch.dtype).endswith("uint8"):
        return spaces.Box(0, 255, tuple(batch.shape[1:]), np.uint8)
    return spaces.Box(-np.inf, np.inf, tuple(batch.shape[1:]))


def action_box(size: int, bound: float | None) -> Space:
    return spaces.Box(-(bound or np.inf), bound or np.inf, (size,))


def require_task(task: str, known: Collection[str], package: str) -> None:
    if task not in known:
        raise BadInput(f"{package} has no task {task}. {suggest(task, known)}")


def configure(config: Any, changes: Mapping[str, Any], path: str = "env.kwargs") -> None:
    """Lay `changes` over a config of nested objects, dicts and lists, in place."""
    is_keyed = hasattr(config, "keys") or isinstance(config, list)
    if isinstance(config, list):
        known: dict[str, Any] = {str(index): index for index in range(len(config))}
    else:
        known = {key: key for key in (config.keys() if is_keyed else vars(config))}
    for name, value in changes.items():
        if str(name) not in known:
            raise BadInput(f"The simulator's config has no {path}.{name}. {suggest(name, known)}")
        key = known[str(name)]
        old = config[key] if is_keyed else getattr(config, key)
        is_section = isinstance(old, dict | list) or hasattr(old, "__dict__")
        if isinstance(value, Mapping) and is_section:
            configure(old, value, f"{path}.{name}")
            continue
        if value is not None and hasattr(old, "__dataclass_fields__"):
            raise BadInput(f"{path}.{name} is a section. Set its keys, or remove it with null.")
        value = tuple(value) if isinstance(old, tuple) and isinstance(value, list) else value
        if is_keyed:
            config[key] = value
        else:
            setattr(config, key, value)
