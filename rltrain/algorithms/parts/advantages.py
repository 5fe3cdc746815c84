"""From a round to advantages and value targets, for any on-policy algorithm."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.compiler import Compiler
from rltrain.data.rollout import Rollout
from rltrain.maths.returns import generalized_advantages
from rltrain.networks.actor_critic import ActorCritic

_MOST_NUMBERS = 2_000_000  # of observations in one forward pass, so that images need little memory
_MOST_COMPILED = 2_000_000  # numbers in a round's layer; compiled code keeps all its temporaries
_FEWEST_COMPILED = 1_024  # rows; without memory, a smaller round would not repay the build


@dataclass(frozen=True)
class Estimates:
    """Time-major rows, `[T * N, ...]`, with a column for the reward and one for any cost."""

    values: Tensor
    advantages: Tensor
    carries: Tensor | None  # from before each row


@dataclass(frozen=True)
class _Round:
    """What the compiled pass reads, and what it writes."""

    obs: dict[str, Tensor]
    episode_start: Tensor
    values: Tensor
    carries: Tensor


class Advantages:
    """Runs the critic over a round, and works out generalised advantages.

    The critic is not run while collecting, so its memory is advanced and saved here.
    """

    def __init__(self, model: ActorCritic, envs: int, gamma: float, gae_lambda: float) -> None:
        self._model, self._gamma, self._gae_lambda = model, gamma, gae_lambda
        device = next(model.parameters()).device
        self._carry = torch.zeros(envs, model.carry_size, device=device)
        self._round: _Round | None = None
        parts = model.architecture.observations.parts.values()
        self._most_rows = max(_MOST_NUMBERS // sum(math.prod(part.shape) for part in parts), 1)

    def add_to(self, compiler: Compiler, steps: int) -> None:
        """Compile the critic's pass over rounds of so many steps, where that pays.

        It pays most with memory, whose cell runs once for each step.
        """
        model, envs = self._model, len(self._carry)
        rows = steps * envs
        width = model.carry_size or max(len(each) for each in model.parameters() if each.dim())
        if rows > min(self._most_rows, _MOST_COMPILED // width):
            return
        is_needed = not model.architecture.critic_reads_only_features()
        pays = is_needed and rows >= _FEWEST_COMPILED and self._carry.device.type == "cpu"
        if not (model.carry_size or pays):
            return
        layouts = model.architecture.observations.layouts().items()
        with self._carry.device:
            self._round = _Round(
                obs={
                    key: torch.zeros(rows, *shape, dtype=dtype) for key, (shape, dtype) in layouts
                },
                episode_start=torch.zeros(steps, envs, dtype=torch.bool),
                values=torch.zeros(rows, 1 + model.architecture.values_cost),
                carries=torch.zeros(rows, model.carry_size),
            )
        self._run_pass = compiler.add(self.pass_over_round)

    @torch.no_grad()
    def pass_over_round(self) -> None:
        """Run the model over the round that has been laid out for it. Runs compiled."""
        own = self._round
        assert own
        values, carries = self._read(own.obs, self._carry, own.episode_start)
        own.values.copy_(values)
        if carries is not None:
            own.carries.copy_(carries)

    @torch.no_grad()
    def estimate(
        self, rollout: Rollout, rewards: Tensor, features: Tensor | None = None
    ) -> Estimates:
        """The values and advantages for `rewards`, `[T, N, columns]`. Call it once for a round.

        Pass the rollout's `features` to spare a pass through the network, unless its weights have
        changed since. An absent row gets an advantage of 0, and a value that means nothing.
        """
        envs, present = rewards.shape[1], rollout.present
        if present is not None:
            rollout = replace(rollout, features=features).patched()
            rewards, features = rewards.where(present[..., None], 0.0), rollout.features
        if features is None:
            all_values, all_carries = self._read_round(rollout)
        else:
            all_values, all_carries = self._model.value_of(features.flatten(0, 1)), self._carry

        # Elsewhere a step leads to the next row, or terminates.
        next_values = all_values.roll(-envs, 0)
        for rows in rollout.bootstrap_rows.split(self._most_rows):
            obs = {key: part.flatten(0, 1)[rows] for key, part in rollout.next_obs.items()}
            carry = all_carries[rows + envs] if self._model.carry_size else self._carry
            no_starts = torch.zeros_like(rows, dtype=torch.bool)[None]
            next_values[rows] = self._read(obs, carry, no_starts)[0]
        self._carry.copy_(all_carries[-envs:])

        advantages = generalized_advantages(
            rewards,
            all_values.view_as(rewards),
            next_values.view_as(rewards),
            rollout.terminated[..., None].expand_as(rewards),
            rollout.truncated[..., None].expand_as(rewards),
            gamma=self._gamma,
            gae_lambda=self._gae_lambda,
        )
        advantages = advantages if present is None else advantages * present[..., None]
        before = all_carries[:-envs] if self._model.carry_size else None
        return Estimates(all_values, advantages.flatten(0, 1), before)

    def state_dict(self) -> dict[str, Any]:
        return {"carry": self._carry}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._carry.copy_(state["carry"])

    def _read_round(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Each row's value, and the carries from before the first step to after the last."""
        steps, envs = rollout.reward.shape
        if rollout.carry is not None:
            self._carry[:, : rollout.carry.shape[1]] = rollout.carry
        if (own := self._round) and own.episode_start.shape == (steps, envs):
            for key, rows in own.obs.items():
                rows.copy_(rollout.obs[key].flatten(0, 1))
            own.episode_start.copy_(rollout.episode_start)
            self._run_pass()
            return own.values.clone(), torch.cat([self._carry, own.carries])
        values, carries, span = [], [self._carry], max(self._most_rows // envs, 1)
        for first in range(0, steps, span):
            obs = {
                key: part[first : first + span].flatten(0, 1) for key, part in rollout.obs.items()
            }
            starts = rollout.episode_start[first : first + span]
            own_values, own_carries = self._read(obs, carries[-1][-envs:], starts)
            values.append(own_values)
            carries.append(self._carry if own_carries is None else own_carries)
        return torch.cat(values), torch.cat(carries)

    def _read(
        self, raw: dict[str, Tensor], carry: Tensor, episode_start: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        obs = self._model.actor.normalizer(raw)
        carries = self._model.remember(obs, carry, episode_start)
        return self._model.value(obs, carries), carries
