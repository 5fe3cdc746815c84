"""Whom a student imitates. A teacher says what it would have done at each step of a round."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.compile.recording import each
from rltrain.config.nesting import leaves
from rltrain.data.rollout import Rollout
from rltrain.envs.spec import RANDOM, SELF, EnvOptions, is_controller
from rltrain.envs.user_code import find_target
from rltrain.envs.vector.interface import CannotRestore
from rltrain.envs.wrappers.teachers_view import TEACHER
from rltrain.errors import BadInput, Notify
from rltrain.networks.heads import Head
from rltrain.networks.model import Model
from rltrain.policy.controllers import Controller
from rltrain.policy.files import read_named_model, read_outline
from rltrain.runtime.state import Stateful
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import MASK, PREVIOUS_ACTION, Observations, Part

_CHOICES = "teacher should be a controller, a run or a policy file."


class Teacher(Stateful, Protocol):
    doubt: str | None  # why the latest `load_state_dict` may not have been exact

    def label(self, rollout: Rollout, taken: Tensor) -> Tensor:
        """Its flat env actions, `[T * N, ...]`. `taken` are those of the student."""


def make_teacher(setup: Setup, steps: int, head: Head) -> Teacher:
    """The run's `teacher`, for rounds of so many steps. `head` is the student's."""
    if (name := setup.teacher) is None or name in (SELF, RANDOM):
        raise BadInput(
            "A student needs someone to imitate: a controller, as in teacher=./pid.py:control, "
            "a run or a policy file."
        )
    if is_controller(name):
        setup.describe("teacher", name)
        return ControllerTeacher(name, setup)
    model = read_named_model(name, _CHOICES)
    if setup.env:
        _compare_envs(name, read_outline(Path(name))[1]["env"], setup.env, setup.notify)
    return PolicyTeacher(name, model, setup, steps, head)


def _compare_envs(name: str, theirs: Mapping[str, Any], env: EnvOptions, notify: Notify) -> None:
    """Equal spaces do not show that observations and actions mean the same to the teacher."""
    tasks, their_tasks = env.model_dump()["tasks"], theirs["tasks"]
    if tasks != their_tasks and sorted(map(repr, tasks)) == sorted(map(repr, their_tasks)):
        raise BadInput(f"teacher={name} knows env.tasks in another order. List them as it does.")
    for wrapper in env.wrappers:
        kind = find_target(wrapper)
        changes_actions = isinstance(kind, type) and issubclass(kind, gym.ActionWrapper)
        if changes_actions and wrapper not in theirs["wrappers"]:
            raise BadInput(
                f"{wrapper['_target_']} changes the actions, but teacher={name} was trained "
                "without it. Give both the same wrappers of actions."
            )
    lacking = [call["_target_"] for call in theirs["wrappers"] if call not in env.wrappers]
    if lacking or tasks != their_tasks:
        notify(
            f"teacher={name} was trained with {lacking[0] if lacking else 'other env.tasks'}. If "
            "that changes what its observations or actions mean, its labels are wrong here."
        )


class ControllerTeacher:
    """Shows a controller each env's observations in their order, privileged keys included."""

    def __init__(self, name: str, setup: Setup) -> None:
        spaces = setup.observations, setup.actions, setup.agents
        self._controller, self._width = Controller(name, *spaces, setup.notify), setup.actions.width
        self.doubt: str | None = None

    def label(self, rollout: Rollout, taken: Tensor) -> Tensor:
        obs = {key: part.numpy(force=True) for key, part in rollout.obs.items()}
        starts = rollout.episode_start.numpy(force=True)
        present = (
            np.ones_like(starts) if rollout.present is None else rollout.present.numpy(force=True)
        )
        actions = np.array(taken.numpy(force=True)).reshape(*starts.shape, self._width)
        for t, rows in enumerate(map(np.flatnonzero, present)):
            for row in np.flatnonzero(starts[t]).tolist():
                self._controller.begin(row)
            actions[t, rows] = self._controller.act(rows, {key: x[t] for key, x in obs.items()})
        return torch.from_numpy(actions).reshape(taken.shape).to(taken.device)

    def state_dict(self) -> dict[str, Any]:
        try:
            return {"controller": self._controller.state_dict()}
        except CannotRestore as error:
            return {"cannot_restore_because": str(error)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            if "controller" not in state:
                raise CannotRestore(state["cannot_restore_because"])
            self._controller.load_state_dict(state["controller"])
        except CannotRestore as error:
            self.doubt = str(error)


class PolicyTeacher:
    """A trained policy's likeliest actions. What it remembers is what the student has done."""

    doubt: str | None = None

    def __init__(self, name: str, model: Model, setup: Setup, steps: int, head: Head) -> None:
        shown, envs = setup.observations, setup.num_envs
        rows = {part.items.mask: part.frame_shape[0] for part in shown.parts.values() if part.items}
        theirs = model.architecture.with_rows(rows)
        if (theirs.agents, _unscaled(theirs.actions)) != (setup.agents, _unscaled(setup.actions)):
            raise BadInput(
                f"teacher={name} plays {theirs.agents or 'a single agent'} with {theirs.actions}, "
                f"but this env has {setup.agents or 'a single agent'} with {setup.actions}. "
                "Name a teacher with the same actions."
            )
        self._history = theirs.network.history()
        self._parts = {
            key: part
            for key, part in theirs.observations.for_actor().parts.items()
            if key not in self._history and not part.implied
        }
        self._sources = {key: _source(key, p, shown, name) for key, p in self._parts.items()}
        if MASK in shown.parts:  # even one that has known no mask has to keep to it
            self._parts[MASK], self._sources[MASK] = shown.parts[MASK], MASK
        setup.describe("teacher", f"{name}, which reads {_told(self._sources, shown)}")
        self._deployed = setup.place(model.deployed().requires_grad_(False))
        with setup.device:
            self._obs = {
                key: torch.zeros(steps, envs, *part.shape, dtype=getattr(torch, part.dtype))
                for key, part in self._parts.items()
            }
            self._starts = torch.zeros(steps, envs, dtype=torch.bool)
            self._rewards = torch.zeros(steps, envs)
            self._taken, self._labels = (
                torch.zeros(steps, envs, *head.layout[0], dtype=head.layout[1]) for _ in range(2)
            )
            self._memory = torch.zeros(envs, self._deployed.memory_size)
            self._last_reward = torch.zeros(envs)
            self._no_noise = torch.zeros(envs, model.actor.head_for(setup.actions).size)
        self._run = setup.compiler.add(self.label_round)

    def label(self, rollout: Rollout, taken: Tensor) -> Tensor:
        for key, rows in self._obs.items():
            rows.copy_(_latest_frames(rollout.obs[self._sources[key]], self._parts[key]))
        self._starts.copy_(rollout.episode_start)
        self._rewards.copy_(rollout.reward)
        self._taken.copy_(taken.reshape(self._taken.shape))
        self._run()
        return self._labels.flatten(0, 1)

    @torch.no_grad()
    def label_round(self) -> None:
        """Runs compiled."""
        columns = self._labels, self._starts, self._rewards, self._taken, *self._obs.values()
        each(self._label_step, *columns)

    def state_dict(self) -> dict[str, Any]:
        # With the weights, since the teacher's run may train on.
        weights = self._deployed.state_dict()
        return {"weights": weights, "memory": self._memory, "reward": self._last_reward}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._deployed.load_state_dict(state["weights"])
        self._memory.copy_(state["memory"])
        self._last_reward.copy_(state["reward"])

    def _label_step(
        self, label: Tensor, starts: Tensor, reward: Tensor, taken: Tensor, *parts: Tensor
    ) -> None:
        obs = dict(zip(self._obs, parts, strict=True))
        before = self._memory.where(~starts[:, None], 0.0) if self._memory.numel() else self._memory
        action, memory = self._deployed(obs, before, self._last_reward, self._no_noise)
        label.copy_(action)
        if PREVIOUS_ACTION in self._history:
            kept = memory[:, : self._deployed.carry_size + 1]
            memory = torch.cat([kept, taken.reshape(len(taken), -1).float()], 1)
        if self._memory.numel():
            self._memory.copy_(memory)
            self._last_reward.copy_(reward)


def _unscaled(actions: Actions) -> list[Any]:
    """What two spaces of actions have to share. `env.action_scale` belongs to a policy."""
    own = [(key, x) for key, x in leaves(actions.model_dump(exclude={"parts"})) if key != "scale"]
    return [own, *map(_unscaled, getattr(actions, "parts", ()))]


def _source(key: str, part: Part, shown: Observations, name: str) -> str:
    """The key of the env's part that the teacher reads as its own `key`."""
    form = {"kind", "dtype", "choices", "start"}
    fitting = {
        own: other
        for own, other in shown.parts.items()
        if (other.model_dump(include=form), other.frame_shape)
        == (part.model_dump(include=form), part.frame_shape)
        and other.stack >= part.stack
    }
    choices = [[own] for own in (f"{TEACHER}.{key}", key) if own in fitting]
    if part.is_whole:  # its whole observation may be one key of this env's
        own_parts = [own for own, other in fitting.items() if other.path]
        choices += [[own for own in own_parts if fitting[own].privileged], own_parts]
        choices.sort(key=lambda keys: not (keys and fitting[keys[0]].privileged))
    if found := next((keys for keys in choices if keys), []):
        if len(found) == 1:
            return found[0]
        raise BadInput(
            f"teacher={name} could read any of {', '.join(found)}. List only the one that it was "
            "trained on in env.privileged."
        )
    if part.items:
        raise BadInput(
            f"teacher={name} reads the set {part.items.name}, with {part}, but this env has "
            f"{shown}. Give the run the teacher's env.sets, env.max_items and env.frame_stack."
        )
    raise BadInput(
        f"teacher={name} reads {Observations(parts={key: part})}, but this env has {shown}. Give "
        "the env that as a key of a Dict observation, and hide it from the student with "
        f"env.privileged=[KEY].{f' It needs env.frame_stack={part.stack}.' * bool(part.stack)}"
    )


def _latest_frames(column: Tensor, part: Part) -> Tensor:
    """Of a round's stacks, as many frames as `part` has."""
    if column.ndim == 2 + len(part.frame_shape):
        return column
    return column[:, :, -part.stack :] if part.stack else column[:, :, -1]


def _told(sources: dict[str, str], shown: Observations) -> str:
    if any(key.startswith(TEACHER) for key in sources.values()):
        return "the observation from inside the env's wrappers"
    return str(Observations(parts={key: shown.parts[key] for key in sources.values()}))
