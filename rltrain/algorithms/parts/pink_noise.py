"""Exploration noise that is smooth in time, for a Gaussian policy."""

from typing import Any

import numpy as np
import torch

from rltrain.algorithms.interface import Setup
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.errors import BadInput
from rltrain.networks.heads import Head
from rltrain.runtime.seeds import Seeds
from rltrain.spaces.actions import BoxActions

# What is left of each series after a step. They fade in a quarter of a step to 1,024 steps.
_KEPT = np.exp(-4.0 / 4.0 ** np.arange(7))[:, None, None]


class PinkSampling(Sampling):
    """Samples the policy with pink noise (Eberhard et al., 2023), whose power falls as 1 / f.

    It is the sum of Ornstein-Uhlenbeck series whose time scales are evenly spaced in the log. Each
    single step's noise is standard normal, so log-probabilities stay true.
    """

    def __init__(self, head: Head, envs: int, seeds: Seeds, warmup_steps: int = 0) -> None:
        super().__init__(head, envs, seeds, warmup_steps)
        self._series = self.generator.standard_normal((len(_KEPT), envs, head.size))

    def noise(self, episode_start: np.ndarray, progress: float) -> np.ndarray:
        """The next noise of each env. An episode's is independent of the one before."""
        kept = _KEPT * ~episode_start[:, None]
        fresh = self.generator.standard_normal(self._series.shape)
        self._series = kept * self._series + np.sqrt(1 - kept**2) * fresh
        return self._series.sum(0) / np.sqrt(len(_KEPT))

    def state_dict(self) -> dict[str, Any]:
        """The generator and the series."""
        return super().state_dict() | {"series": torch.from_numpy(self._series)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place. A run may switch to pink noise when it resumes."""
        super().load_state_dict(state)
        if "series" in state:
            self._series = state["series"].numpy(force=True).copy()


def policy_sampling(head: Head, setup: Setup, pink: bool, warmup_steps: int = 0) -> Sampling:
    """The exploration of a policy that samples, with the noise that `algo.pink_noise` asks for."""
    if pink and not isinstance(setup.actions, BoxActions):
        raise BadInput(f"algo.pink_noise needs continuous actions, not {setup.actions}.")
    return (PinkSampling if pink else Sampling)(head, setup.num_envs, setup.seeds, warmup_steps)
