"""The actor on the inference device, behind the arrays or tensors that the envs use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.players import OtherPlayers, default_players
from rltrain.collecting.rounds import Decision
from rltrain.compile.compiler import Compiler
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import Notify, ignore
from rltrain.networks.actor import Actor
from rltrain.runtime.transfer import BatchedTransfer, Staged
from rltrain.spaces.actions import require_a_choice
from rltrain.spaces.observations import MASK, Arrays


class Acting:
    """Acts for every env of a vector. What it returns is reused by the next call."""

    def __init__(
        self,
        actor: Actor,
        envs: VectorEnv,
        device: torch.device,
        compiler: Compiler | None = None,
        keep_features: bool = False,
        other_players: OtherPlayers | None = None,
        notify: Notify = ignore,
    ) -> None:
        """In a game, `other_players` are by default those that the `env` section names."""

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
        self._head = actor.head_for(envs.actions)
        self._noise = Staged([envs.count, self._head.size], torch.float32, device)
        self._action, self._sample = rows(*actor.head.layout), rows(*actor.head.layout)
        self._log_prob = rows([], torch.float32)
        self._outputs = self._action, self._sample, self._log_prob
        self._inputs_sent = BatchedTransfer([*self._obs.values(), self._noise])
        self._outputs_sent = BatchedTransfer(self._outputs)
        self.decision = self._action.array, self._sample.array, self._log_prob.array
        self.program = (compiler or Compiler()).add(self.explore_kernel)
        self._run_play: Callable[[], None] = self.play_kernel
        self.other_players = other_players or default_players(actor, envs, notify)
        if compiler:
            self.other_players.add_to(compiler)

    def explore(self, obs: Arrays, noise: np.ndarray | float) -> Decision:
        """Act in training: the actions, and what learning needs to know of them."""
        self.send(obs, noise, wait=False)  # the actions or the env's step are waited for next
        self.program.code()
        self._outputs_sent.download()
        return self.decision

    def join(self, deterministic: bool) -> None:
        """Get ready for an evaluation."""
        self.other_players.join_games(deterministic)

    def play(
        self, obs: Arrays, only: Sequence[int], generator: np.random.Generator, deterministic: bool
    ) -> Any:
        """Act where nothing learns: only the actions. No noise gives the most likely ones."""
        head, rows = self._head, len(self.carry)
        self.send(obs, 0.0 if deterministic else head.draw_noise(generator, [rows]))
        self._run_play()
        self._action.download()
        return self._action.array

    def add_play_to(self, compiler: Compiler) -> None:
        """Let the compiler compile `play` too. On a GPU that would save little, and is left out."""
        if self.carry.device.type == "cpu":
            self._run_play = compiler.add(self.play_kernel)
        self.other_players.add_to(compiler)

    def impose(self, obs: Arrays, samples: np.ndarray) -> Decision:
        """Take `samples` instead of asking the policy. They have no log-probability."""
        self.check_mask(obs)
        self._sample.tensor.copy_(torch.from_numpy(samples))
        self._action.tensor.copy_(self.actor.head.to_env(self._sample.tensor))
        self._log_prob.tensor.zero_()
        self._outputs_sent.download()
        return self.decision

    def forget(self, env: int | slice | list[int] = slice(None)) -> None:
        """Call when an episode starts."""
        if self.actor.body.carry_size:
            self.carry[env] = 0.0

    def check_mask(self, obs: Arrays) -> None:
        """Raise if an env's mask leaves it no action."""
        if MASK in obs:
            require_a_choice(self._actions, obs[MASK])

    def send(self, obs: Arrays, noise: np.ndarray | float, wait: bool = True) -> None:
        """Put the inputs where the kernels read them."""
        self.check_mask(obs)
        for key, staged in self._obs.items():
            staged.array[...] = obs[key]
        self._noise.array[...] = noise
        self._inputs_sent.upload(wait)

    def tensors(self) -> dict[Any, Tensor]:
        """The inputs and outputs of `explore_kernel`, each with a row for every env."""
        named = {"action": self._action, "sample": self._sample, "log_prob": self._log_prob}
        staged: dict[Any, Staged] = {("obs", key): rows for key, rows in self._obs.items()}
        staged |= {"noise": self._noise, **named}
        return {name: x.tensor for name, x in staged.items()} | {"carry": self.carry}

    @torch.no_grad()
    def explore_kernel(self) -> None:
        """The part of `explore` that runs compiled."""
        seen = self.actor.see(self._obs_tensors)
        features, carry = self.actor.body.step(seen, self.carry)
        results = self.actor.decide(features, seen, self._noise.tensor)
        for staged, result in zip(self._outputs, results, strict=True):
            staged.tensor.copy_(result)
        if self.features is not None:
            self.features.copy_(features)
        self._remember(carry)

    @torch.no_grad()
    def play_kernel(self) -> None:
        """The part of `play` that runs compiled."""
        seen = self.actor.see(self._obs_tensors)
        features, carry = self.actor.body.step(seen, self.carry)
        sample = self.actor.choose(features, seen).sample(self._noise.tensor)
        self._action.tensor.copy_(self.actor.head.to_env(sample))
        self._remember(carry)

    def _remember(self, carry: Tensor) -> None:
        if self.actor.body.carry_size:
            self.carry.copy_(carry)
