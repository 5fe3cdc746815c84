"""The actor on the inference device, behind the arrays or tensors that the envs use."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.players import OtherPlayers, other_players
from rltrain.compile.compiler import Compiler
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import RunFailure
from rltrain.networks.actor import Actor
from rltrain.runtime.transfer import BatchedTransfer, Staged
from rltrain.spaces.actions import without_a_choice
from rltrain.spaces.observations import MASK, Arrays

Decision = tuple[Any, Any, Any]  # the env's actions, the samples and their log-probabilities


class Acting:
    """Acts for every env of a vector. What it returns is reused by the next call."""

    def __init__(
        self,
        actor: Actor,
        envs: VectorEnv,
        device: torch.device,
        compiler: Compiler | None = None,
        keep_features: bool = False,
        others: OtherPlayers | None = None,
    ) -> None:
        """In a game, `others` are by default those that the `env` section names."""

        def rows(shape: Any, dtype: torch.dtype) -> Staged:
            return Staged([envs.count, *shape], dtype, device, via_host=envs.device is None)

        self.actor, self._actions = actor, envs.actions
        self.carry = torch.zeros(envs.count, actor.body.carry_size, device=device)
        self.features: Tensor | None = None  # of the latest call
        if keep_features:
            self.features = torch.zeros(envs.count, actor.body.size, device=device)
        layouts = envs.observations.for_actor().layouts()
        self._obs = {key: rows(*layout) for key, layout in layouts.items()}
        self._obs_tensors = {key: staged.tensor for key, staged in self._obs.items()}
        self._noise = Staged([envs.count, actor.head.size], torch.float32, device)
        self._action, self._sample = rows(*actor.head.layout), rows(*actor.head.layout)
        self._log_prob = rows([], torch.float32)
        self._outputs = self._action, self._sample, self._log_prob
        self._inputs_sent = BatchedTransfer([*self._obs.values(), self._noise])
        self._outputs_sent = BatchedTransfer(self._outputs)
        self._decision = self._action.array, self._sample.array, self._log_prob.array
        self._run = compiler.add(self.act) if compiler else self.act
        self._run_choose: Callable[[], None] = self.choose
        self.others = others or other_players(actor, envs)
        if compiler:
            self.others.add_to(compiler)

    def __call__(self, obs: Arrays, noise: np.ndarray | float) -> Decision:
        """No noise gives the most likely actions."""
        self._send(obs, noise)
        self._run()
        self._outputs_sent.download()
        return self._decision

    def play(self, obs: Arrays, noise: np.ndarray | float) -> Any:
        """Only the env's actions, which is faster where nothing learns."""
        self._send(obs, noise)
        self._run_choose()
        self._action.download()
        return self._action.array

    def add_play_to(self, compiler: Compiler) -> None:
        """Let the compiler compile `play` too. On a GPU that would save little, and is left out."""
        if self.carry.device.type == "cpu":
            self._run_choose = compiler.add(self.choose)
        self.others.add_to(compiler)

    def impose(self, obs: Arrays, samples: np.ndarray) -> Decision:
        """Take `samples` instead of asking the policy. They have no log-probability."""
        self.check_mask(obs)
        self._sample.tensor.copy_(torch.from_numpy(samples))
        self._action.tensor.copy_(self.actor.head.to_env(self._sample.tensor))
        self._log_prob.tensor.zero_()
        self._outputs_sent.download()
        return self._decision

    def forget(self, env: int | slice = slice(None)) -> None:
        """Call when an episode starts."""
        if self.actor.body.carry_size:
            self.carry[env].zero_()

    def check_mask(self, obs: Arrays) -> None:
        """Raise if an env's mask leaves it no action."""
        if MASK in obs and (envs := without_a_choice(self._actions, obs[MASK])):
            raise RunFailure(
                f"Env {envs[0]}'s action mask allows no action, although its episode goes on. "
                "End the episode there, or allow an action that passes."
            )

    @torch.no_grad()
    def act(self) -> None:
        """Sample actions, with what learning needs to know of them. Runs compiled."""
        features, carry = self.actor.see(self._obs_tensors, self.carry)
        results = self.actor.decide(features, self._obs_tensors, self._noise.tensor)
        for staged, result in zip(self._outputs, results, strict=True):
            staged.tensor.copy_(result)
        if self.features is not None:
            self.features.copy_(features)
        self._remember(carry)

    def act_on(self, obs: Mapping[str, Tensor], noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What calling this object does, on tensors, for use inside a compiled function."""
        for key, rows in self._obs_tensors.items():
            rows.copy_(obs[key])
        self._noise.tensor.copy_(noise)
        self.act()
        return self._action.tensor, self._sample.tensor, self._log_prob.tensor

    @torch.no_grad()
    def choose(self) -> None:
        """Sample only the env's actions. Runs compiled."""
        features, carry = self.actor.see(self._obs_tensors, self.carry)
        distribution = self.actor.head(features, self._obs_tensors.get(MASK))
        sample = distribution.sample(self._noise.tensor)
        self._action.tensor.copy_(self.actor.head.to_env(sample))
        self._remember(carry)

    def _send(self, obs: Arrays, noise: np.ndarray | float) -> None:
        self.check_mask(obs)
        for key, staged in self._obs.items():
            staged.array[...] = obs[key]
        self._noise.array[...] = noise
        self._inputs_sent.upload()

    def _remember(self, carry: Tensor) -> None:
        if self.actor.body.carry_size:
            self.carry.copy_(carry)
