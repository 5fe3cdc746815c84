"""A trained policy: from raw observations to env actions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rltrain.errors import BadInput
from rltrain.networks.model import Model, Query
from rltrain.policy.files import read_model, snapshot
from rltrain.policy.inputs import Inputs, rows_of
from rltrain.runtime.storage import save_tensors
from rltrain.spaces.nesting import flat_action, nested_batch
from rltrain.spaces.observations import MASK, PREVIOUS_REWARD, Arrays, Observations, sets_in
from rltrain.spaces.sets import allowed_items


@dataclass
class _Memory:
    """What one env, or one agent of it, remembers of its episode."""

    actor: Tensor
    critic: Tensor | None  # None once a step has lacked what the critic reads


class Policy:
    """Acts on the CPU. `origin` holds the `step`, `seed` and `env` of its run.

    In each method, `task` is a position in `env.tasks` and `reward` that of the step before, for a
    policy that reads them. `agent` names one of a PettingZoo env, and `state` is that env's
    `state()`, for a central critic. Only `act` advances the memory, so call the others before it.
    """

    def __init__(self, model: Model, origin: dict[str, Any], seed: int | None = None) -> None:
        self.model, self.origin = model.eval(), origin
        self._architecture = model.architecture.with_most_room()
        self._deployed, self._observations = model.deployed(), self._architecture.observations
        self._for_actor = self._observations.for_actor()
        self._generator = np.random.default_rng(seed)
        self._memories: dict[int | None, _Memory] = {}  # by agent
        self._batch_memory: Tensor | None = None

    def reset(self, rows: Any = None) -> None:
        """Clear the memory at an episode's start. `rows` picks some of those of `act_batch`."""
        if rows is None:
            self._memories, self._batch_memory = {}, None
        elif self._batch_memory is not None:
            self._batch_memory.numpy()[rows] = 0.0

    @torch.no_grad()
    def act(
        self,
        obs: Any,
        *,
        deterministic: bool = True,
        reward: float | None = None,
        task: int | None = None,
        action_mask: Any = None,
        agent: Any = None,
        state: Any = None,
    ) -> Any:
        """The env action for one raw observation, which may lack its privileged keys."""
        inputs = Inputs(self._architecture, task, agent)
        memory, batch = self._memory_of(inputs), self._row(inputs, obs, action_mask)
        action, remembered = self._decide(batch, memory.actor, reward, deterministic)
        if memory.critic is not None and memory.critic.numel():
            try:
                seen = self._normalized(inputs, self._observations, obs, reward, state)
                memory.critic = self.model.advance_critic(seen, memory.critic)
            except BadInput:  # no privileged keys, which acting can do without
                memory.critic = None
        memory.actor = remembered
        return inputs.action(action[0])

    @torch.no_grad()
    def act_batch(
        self,
        obs: Any,
        *,
        deterministic: bool = True,
        reward: Any = None,
        task: Any = None,
        action_mask: Any = None,
        agent: Any = None,
    ) -> Any:
        """The actions for a list of observations, or for a batch as a vector env gives it.

        Each row has a memory of its own. The other arguments have a value for each row, but `task`
        and `agent` may be one for all. The actions come as a vector env takes them, or as a list
        where the roles of a game have different ones.
        """
        if not isinstance(obs, list) and any(
            x.needs_padding for x in self._for_actor.parts.values()
        ):
            raise BadInput("With a Sequence or a Graph, act_batch takes a list of observations.")
        architecture, rows = self._architecture, rows_of(obs)
        columns = {"task": task, "agent": agent, "action_mask": action_mask, "reward": reward}
        tasks, agents, masks, _ = (_for_each(len(rows), *column) for column in columns.items())
        inputs = [Inputs(architecture, *own) for own in zip(tasks, agents, strict=True)]
        read = list(map(self._row, inputs, rows, masks))
        batch = {key: np.concatenate([row[key] for row in read]) for key in read[0]}
        memory = self._batch_memory
        if memory is None or not memory.numel():
            memory = torch.zeros(len(rows), self._deployed.memory_size)
        elif len(memory) != len(rows):
            raise BadInput(
                f"The policy remembers {len(memory)} rows, but this batch has {len(rows)}. "
                "Keep each env in its row, or call reset() first."
            )
        actions, self._batch_memory = self._decide(batch, memory, reward, deterministic)
        if any(own.role and own.role.actions != architecture.actions for own in inputs):
            return list(map(Inputs.action, inputs, actions))
        return nested_batch(architecture.actions, actions, np.ndarray.astype)

    @torch.no_grad()
    def value(
        self,
        obs: Any,
        action: Any = None,
        *,
        reward: float | None = None,
        task: int | None = None,
        action_mask: Any = None,
        agent: Any = None,
        state: Any = None,
    ) -> float:
        """The discounted return that the critic expects, in the env's reward units.

        A critic of actions values `action`, by default the policy's own; an ensemble's mean.
        """
        inputs = Inputs(self._architecture, task, agent)
        seen = self._normalized(inputs, self._observations, obs, reward, state)
        value = self.model.value_at(self._query(inputs, seen, obs, action, reward, action_mask))
        return float(value * self.model.reward_scale.unit[inputs.task])

    @torch.no_grad()
    def features(
        self,
        obs: Any,
        action: Any = None,
        *,
        of: Literal["actor", "critic"] = "actor",
        reward: float | None = None,
        task: int | None = None,
        agent: Any = None,
        state: Any = None,
    ) -> np.ndarray:
        """The last hidden layer. For critics of actions, it has a row for each member."""
        if of not in ("actor", "critic"):
            raise BadInput(f"of={of!r} should be 'actor' or 'critic'.")
        inputs = Inputs(self._architecture, task, agent)
        parts = self._observations if of == "critic" else self._for_actor
        seen = self._normalized(inputs, parts, obs, reward, state)
        query = self._query(inputs, seen, obs, action, reward, None)
        if of == "critic":
            return self.model.critic_features_at(query).numpy().copy()
        query.require_no_action()
        return query.features[0].numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a policy file, which `rltrain.load` and every command read."""
        file = Path(path).expanduser()
        if file.is_dir():
            raise BadInput(f"{file} is a folder. Name a file, such as {file / 'policy.pt'}.")
        file.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(file, "policy", snapshot(self.model, self.origin))

    def _memory_of(self, inputs: Inputs) -> _Memory:
        agent = inputs.task if inputs.role else None
        if agent not in self._memories:
            sizes = self._deployed.memory_size, self.model.critic_carry_size
            self._memories[agent] = _Memory(*(torch.zeros(1, size) for size in sizes))
        return self._memories[agent]

    def _row(self, inputs: Inputs, obs: Any, mask: Any) -> Arrays:
        row = inputs.observation(self._for_actor, obs) | inputs.mask(obs, mask)
        for items, _ in sets_in(self._for_actor.chosen()) if MASK in row else ():
            if not (row[MASK] & allowed_items(row[items.mask])).any():
                raise BadInput(f"action_mask allows none of the items of {items.name}.")
        return row

    def _decide(
        self, batch: Arrays, memory: Tensor, reward: Any, deterministic: bool
    ) -> tuple[np.ndarray, Tensor]:
        head = self.model.actor.head_for(self._architecture.actions)
        noise = torch.zeros(len(memory), head.size)
        if not deterministic:
            noise = torch.from_numpy(head.draw_noise(self._generator, [len(memory)]))
        rewards = self._reward(reward, memory)
        action, memory = self._deployed(_tensors(batch), memory, rewards, noise)
        return action.numpy(), memory

    def _query(
        self, inputs: Inputs, seen: dict[str, Tensor], obs: Any, action: Any, reward: Any, mask: Any
    ) -> Query:
        memory, actions = self._memory_of(inputs), self._architecture.actions

        def flat(own: Any) -> np.ndarray:
            values = flat_action(actions, own)
            if inputs.role and values.size < actions.width:
                return np.pad(values.ravel(), (0, actions.width - values.size))
            return values

        def own_action() -> np.ndarray:
            chosen = self._decide(self._row(inputs, obs, mask), memory.actor, reward, True)[0]
            return flat_action(actions, actions.for_envs(chosen)[0])

        carry = memory.actor[:, : self._deployed.carry_size]
        return Query(
            obs=seen,
            features=self.model.actor.body.step(seen, carry)[0],
            critic_carry=memory.critic,
            action=None if action is None else flat(action),
            own_action=own_action,
        )

    def _reward(self, reward: Any, memory: Tensor) -> Tensor:
        if reward is None and PREVIOUS_REWARD in self._observations.parts and memory.any():
            raise BadInput("This policy reads the reward of the step before. Pass reward=.")
        values = np.zeros(len(memory)) if reward is None else np.ravel(reward)[: len(memory)]
        return torch.tensor(values).float()

    def _normalized(
        self, inputs: Inputs, parts: Observations, obs: Any, reward: float | None, state: Any
    ) -> dict[str, Tensor]:
        memory = self._memory_of(inputs).actor
        batch = _tensors(inputs.observation(parts, obs, state))
        batch = self._deployed.with_history(batch, memory, self._reward(reward, memory))
        return self.model.actor.see(batch)


def _tensors(batch: Arrays) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in batch.items()}


def _for_each(count: int, name: str, values: Any) -> list[Any]:
    """One of `values` for each of `count` rows."""
    is_shared = values is None or (name in ("task", "agent") and np.ndim(values) == 0)
    each = (
        [values] * count if is_shared else rows_of(np.ravel(values) if name == "reward" else values)
    )
    if len(each) != count or not count:
        raise BadInput(f"The batch has {count} observations, and needs a {name} for each of them.")
    return each


def load(
    path: str | os.PathLike[str],
    checkpoint: str | None = None,
    *,
    seed: int | None = None,
    trust_code: bool = False,
) -> Policy:
    """Load a policy file, or the `last` (default) or `best` policy of a run folder.

    No code that the file holds or names is run, unless the policy has a user's own model or
    modules and `trust_code` allows importing them. `seed` makes sampled actions repeat.
    """
    return Policy(*read_model(Path(path).expanduser(), checkpoint, trust_code), seed)
