"""A trained policy: from one raw observation to one env action."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rltrain.errors import BadInput
from rltrain.networks.model import Model, Query
from rltrain.policy.files import read_model
from rltrain.spaces.actions import without_a_choice
from rltrain.spaces.nesting import flat_action, flat_mask
from rltrain.spaces.observations import MASK, PREVIOUS_REWARD, TASK, Observations


class Policy:
    """Acts for one env, on the CPU. `origin` holds the `step`, `seed` and `env` of its run.

    In each method, `task` is a position in `env.tasks` and `reward` that of the step before, for a
    policy that reads them. Only `act` advances the memory, so call the others before it.
    """

    def __init__(self, model: Model, origin: dict[str, Any], seed: int | None = None) -> None:
        self.model, self.origin = model.eval(), origin
        self._deployed, self._observations = model.deployed(), model.architecture.observations
        self._generator = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Clear the memory. Call this at each episode's start."""
        self._memory = torch.zeros(1, self._deployed.memory_size)
        self._critic_carry: Tensor | None = torch.zeros(1, self.model.critic_carry_size)

    @torch.no_grad()
    def act(
        self,
        obs: Any,
        *,
        deterministic: bool = True,
        reward: float | None = None,
        task: int | None = None,
        action_mask: Any = None,
    ) -> Any:
        """The env action for one raw observation, which may lack its privileged keys."""
        action, memory = self._decide(obs, deterministic, reward, task, action_mask)
        self._advance_critic(obs, reward, task)
        self._memory = memory
        return action

    @torch.no_grad()
    def value(
        self,
        obs: Any,
        action: Any = None,
        *,
        reward: float | None = None,
        task: int | None = None,
        action_mask: Any = None,
    ) -> float:
        """The discounted return that the critic expects, in the env's reward units.

        A critic of actions values `action`, by default the policy's own; an ensemble's mean.
        """
        value = self.model.value_at(self._query(obs, action, reward, task, action_mask))
        return float(value * self.model.reward_scale.unit[task or 0])

    @torch.no_grad()
    def features(
        self,
        obs: Any,
        action: Any = None,
        *,
        of: Literal["actor", "critic"] = "actor",
        reward: float | None = None,
        task: int | None = None,
    ) -> np.ndarray:
        """The last hidden layer. For critics of actions, it has a row for each member."""
        if of not in ("actor", "critic"):
            raise BadInput(f"of={of!r} should be 'actor' or 'critic'.")
        query = self._query(obs, action, reward, task, None, privileged=of == "critic")
        if of == "critic":
            return self.model.critic_features_at(query).numpy().copy()
        query.require_no_action()
        return query.features[0].numpy()

    def _query(
        self,
        obs: Any,
        action: Any,
        reward: float | None,
        task: int | None,
        mask: Any,
        privileged: bool = True,
    ) -> Query:
        observations = self._observations if privileged else self._observations.for_actor()
        batch = self._normalized(observations, obs, reward, task)
        carry = self._memory[:, : self._deployed.carry_size]
        actions = self.model.architecture.actions
        return Query(
            obs=batch,
            features=self.model.actor.body.step(batch, carry)[0],
            critic_carry=self._critic_carry,
            action=None if action is None else flat_action(actions, action),
            own_action=lambda: flat_action(actions, self._decide(obs, True, reward, task, mask)[0]),
        )

    def _decide(
        self, obs: Any, deterministic: bool, reward: float | None, task: int | None, mask: Any
    ) -> tuple[Any, Tensor]:
        head, actions = self.model.actor.head, self.model.architecture.actions
        noise = torch.zeros(1, head.size)
        if not deterministic:
            noise = torch.from_numpy(head.draw_noise(self._generator, [1]))
        batch = _batch(self._observations.for_actor(), obs, task) | self._mask(obs, mask)
        action, memory = self._deployed(batch, self._memory, self._reward(reward), noise)
        return actions.for_envs(action.numpy())[0], memory

    def _mask(self, obs: Any, given: Any) -> dict[str, Tensor]:
        actions, part = self.model.architecture.actions, self._observations.parts.get(MASK)
        if given is None and part is None:
            return {}
        if given is None and part is not None:
            if part.path is None:
                raise BadInput("This policy was trained with an action mask. Pass action_mask=.")
            given = part.read("action_mask", obs)
        mask = flat_mask(actions, given).astype(bool)[None]
        if mask.size != sum(actions.mask_sizes()) or without_a_choice(actions, mask):
            raise BadInput(
                f"action_mask needs an entry for each value of {actions}, "
                "and has to allow one value of each action."
            )
        return {MASK: torch.from_numpy(mask)}

    def _reward(self, reward: float | None) -> Tensor:
        if reward is None and PREVIOUS_REWARD in self._observations.parts and self._memory.any():
            raise BadInput("This policy reads the reward of the step before. Pass reward=.")
        return torch.tensor(0.0 if reward is None else np.ravel(reward)[0]).float().view(1)

    def _normalized(
        self, observations: Observations, obs: Any, reward: float | None, task: int | None
    ) -> dict[str, Tensor]:
        batch = _batch(observations, obs, task)
        batch = self._deployed.with_history(batch, self._memory, self._reward(reward))
        return self.model.actor.normalizer(batch)

    def _advance_critic(self, obs: Any, reward: float | None, task: int | None) -> None:
        carry = self._critic_carry
        if carry is not None and carry.numel():
            try:
                batch = self._normalized(self._observations, obs, reward, task)
                self._critic_carry = self.model.advance_critic(batch, carry)
            except BadInput:  # no privileged keys, which acting can do without
                self._critic_carry = None


def _batch(observations: Observations, obs: Any, task: int | None) -> dict[str, Tensor]:
    unmasked = Observations(parts={k: p for k, p in observations.parts.items() if k != MASK})
    batch = {key: torch.from_numpy(array) for key, array in unmasked.flatten(obs).items()}
    tasks = observations.tasks()
    if (task is not None or tasks > 1) and task not in range(tasks):
        raise BadInput(f"task={task} should be a number from 0 to {tasks - 1}.")
    return batch | {TASK: torch.tensor([task])} if tasks > 1 else batch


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
