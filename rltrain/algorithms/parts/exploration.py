"""The noise that the acting policy gets at each step."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import torch

from rltrain.config.options import Needs, NonNegative, Options, Share
from rltrain.errors import BadInput
from rltrain.maths.schedules import Scheduled, value_at
from rltrain.networks.heads import Head
from rltrain.runtime.seeds import Seeds
from rltrain.spaces.observations import MASK, Arrays, as_array

# What is left of each series after a step. They fade in a quarter of a step to 1,024 steps.
_KEPT = np.exp(-4.0 / 4.0 ** np.arange(7))[:, None, None]


class NoiseOptions(Options):
    """The `algo.noise` section."""

    kind: Literal["gaussian", "ou"]
    std: Scheduled
    min_std: NonNegative | None
    ou_pull: Annotated[Share, Needs("kind", "ou")]


class Sampling:
    """Explores by sampling the policy, after `warmup_steps` of uniformly random actions."""

    def __init__(self, head: Head, envs: int, seeds: Seeds, warmup_steps: int = 0) -> None:
        self.head, self.envs, self.warmup_steps = head, envs, warmup_steps
        self.generator = seeds.generator("acting")

    def random_samples(self, obs: Arrays) -> np.ndarray:
        """A uniformly random sample for each env, among those that its mask allows."""
        mask = as_array(obs[MASK]) if MASK in obs else None
        return self.head.draw_uniform(self.generator, self.envs, mask)

    def noise(self, episode_start: np.ndarray, progress: float) -> np.ndarray:
        """`[envs, head.size]`. `progress` is the share of the run that is done."""
        return self.head.draw_noise(self.generator, [self.envs])

    def noises(
        self, steps: int, episode_start: np.ndarray, progress: float
    ) -> Iterator[np.ndarray]:
        """The `noise` of so many steps. Keep `episode_start` up to date while taking them."""
        if type(self).noise is Sampling.noise:  # one call is faster than one for each step
            return iter(self.head.draw_noise(self.generator, [steps, self.envs]))
        return (self.noise(episode_start, progress) for _ in range(steps))

    def follows_episodes(self) -> bool:
        """Whether `noise` may read `episode_start`, so that it cannot be drawn ahead."""
        return type(self).noise is not Sampling.noise

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self.generator.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.bit_generator.state = state["generator"]


class ActionNoise(Sampling):
    """Gaussian or Ornstein-Uhlenbeck noise on a deterministic policy's actions."""

    def __init__(
        self, head: Head, envs: int, seeds: Seeds, warmup_steps: int, options: NoiseOptions
    ) -> None:
        super().__init__(head, envs, seeds, warmup_steps)
        if (options.min_std or 0) > value_at(options.std, 0):
            raise BadInput("algo.noise.min_std should be at most algo.noise.std.")
        self._options = options
        self._drift = np.zeros((envs, head.size))
        self._level = self.generator.random((envs, 1))  # between min_std and std

    def noise(self, episode_start: np.ndarray, progress: float) -> np.ndarray:
        """What to add to each env's action. An episode's start resets its drift and its scale."""
        options = self._options
        std: float | np.ndarray = value_at(options.std, progress)
        if options.min_std is not None:
            self._level[episode_start] = self.generator.random((episode_start.sum(), 1))
            std = options.min_std + self._level * (std - options.min_std)
        noise = self.generator.standard_normal(self._drift.shape)
        if options.kind == "ou":
            # Scaled so that its deviation settles at 1.
            kept = 1 - options.ou_pull
            self._drift[episode_start] = 0.0
            noise = self._drift = kept * self._drift + np.sqrt(1 - kept**2) * noise
        return std * noise

    def follows_episodes(self) -> bool:
        return self._options.kind == "ou" or self._options.min_std is not None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"drift": self._drift.tolist(), "level": self._level.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._drift[:], self._level[:] = state["drift"], state["level"]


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
        return super().state_dict() | {"series": torch.from_numpy(self._series)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "series" in state:  # a run may switch to pink noise when it resumes
            self._series = state["series"].numpy(force=True).copy()
