"""The actor on the inference device, behind NumPy arrays."""

import numpy as np
import torch

from rltrain.envs.spaces import Arrays, Observations
from rltrain.networks.actor_critic import Actor
from rltrain.runtime.compiler import Compiler
from rltrain.runtime.transfer import Staged


class Acting:
    """Acts for a fixed number of envs. The arrays that it returns are reused by the next call."""

    def __init__(
        self,
        actor: Actor,
        observations: Observations,
        count: int,
        device: torch.device,
        compiler: Compiler | None = None,
    ) -> None:
        self.actor = actor
        self._obs = {
            key: Staged([count, *shape], dtype, device)
            for key, (shape, dtype) in observations.layouts().items()
        }
        self._noise = Staged([count, actor.head.size], torch.float32, device)
        shape, dtype = actor.head.layout
        self._action, self._sample = (Staged([count, *shape], dtype, device) for _ in range(2))
        self._log_prob = Staged([count], torch.float32, device)
        self._outputs = self._action, self._sample, self._log_prob
        self._run = compiler.add(self.act) if compiler else self.act

    def __call__(
        self, obs: Arrays, noise: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The env's actions, the samples and their log-probabilities. No noise gives the mode."""
        for key, staged in self._obs.items():
            staged.array[:] = obs[key]
            staged.upload()
        self._noise.array[:] = noise
        self._noise.upload()
        self._run()
        for staged in self._outputs:
            staged.download()
        return self._action.array, self._sample.array, self._log_prob.array

    @torch.no_grad()
    def act(self) -> None:
        """The compiled step."""
        obs = {key: staged.tensor for key, staged in self._obs.items()}
        for staged, result in zip(self._outputs, self.actor(obs, self._noise.tensor), strict=True):
            staged.tensor.copy_(result)
