"""The actor as it is used outside training: all of its memory is one tensor."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rltrain.envs.wrappers.observations import first_value
from rltrain.networks.actor import Actor, Architecture
from rltrain.spaces.observations import PREVIOUS_ACTION, PREVIOUS_REWARD, START


class Deployed(nn.Module):
    """Maps raw observations and a memory to env actions and the next memory.

    `memory` is `[B, memory_size]`, and zeros at an episode's start. It holds the recurrent carry.
    If the policy reads its history, a 1 follows once the episode is under way, and then any
    previous action.
    """

    no_action: Tensor

    def __init__(self, actor: Actor, architecture: Architecture) -> None:
        super().__init__()
        self.actor, self._history = actor, architecture.network.history()
        action_size = 0
        if part := architecture.observations.parts.get(PREVIOUS_ACTION):
            no_action = torch.from_numpy(first_value(PREVIOUS_ACTION, part))
            self.register_buffer("no_action", no_action, persistent=False)
            action_size = no_action.numel()
        self.carry_size = self.actor.body.carry_size
        self.memory_size = self.carry_size + bool(self._history) + action_size

    def forward(
        self, obs: Mapping[str, Tensor], memory: Tensor, reward: Tensor | None, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The env's action, flat, and the next memory. `reward` is that of the step before."""
        inputs = self.with_history(obs, memory, reward)
        action, _, _, carry = self.actor(inputs, noise, memory[:, : self.carry_size])
        if not self._history:
            return action, carry
        kept = [carry, torch.ones_like(memory[:, :1])]
        if PREVIOUS_ACTION in self._history:
            kept.append(action.reshape(-1, self.no_action.numel()).float())
        return action, torch.cat(kept, 1)

    def with_history(
        self, obs: Mapping[str, Tensor], memory: Tensor, reward: Tensor | None
    ) -> dict[str, Tensor]:
        """`obs` with the parts that the envs add in training."""
        parts = dict(obs)
        if not self._history:
            return parts
        under_way = memory[:, self.carry_size] > 0
        if START in self._history:
            parts[START] = ~under_way
        if PREVIOUS_REWARD in self._history:
            assert reward is not None
            parts[PREVIOUS_REWARD] = torch.where(under_way, reward, 0.0)
        if PREVIOUS_ACTION in self._history:
            kept = memory[:, self.carry_size + 1 :].to(self.no_action.dtype)
            action = torch.where(under_way[:, None], kept, self.no_action.flatten())
            parts[PREVIOUS_ACTION] = action.reshape(-1, *self.no_action.shape)
        return parts
