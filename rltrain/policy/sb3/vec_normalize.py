"""The statistics of Stable-Baselines3's VecNormalize."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.networks.normalizers import VARIANCE_FLOOR, NormalizerOptions, RunningMoments
from rltrain.policy.sb3.archive import Inert, numbers, read_pickle
from rltrain.policy.sb3.spaces import View
from rltrain.spaces.observations import Observations


class Moments(NamedTuple):
    """The variance is the one with which ours divides by the same number."""

    mean: np.ndarray
    variance: np.ndarray
    seen: float


class VecNormalize:
    """What `VecNormalize.save` wrote. `obs` has the moments of each key that it normalises."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            saved = read_pickle(path.read_bytes()).state
            self._clip, epsilon = (float(numbers(saved[key])) for key in ("clip_obs", "epsilon"))
            by_key = saved["obs_rms"] if saved["norm_obs"] else {}
            by_key = {"obs": by_key} if isinstance(by_key, Inert) and by_key.state else by_key
            self.obs = {key: _moments(each, epsilon) for key, each in by_key.items()}
            self.last_original = saved.get("old_obs")  # still pickled
            self._returns = _moments(saved["ret_rms"], epsilon) if saved["norm_reward"] else None
        except OSError as error:
            raise BadInput(f"Cannot read the normaliser {path}: {error.strerror}.") from None
        except Exception:  # a pickle can raise anything
            raise BadInput(
                f"{path} is damaged, or is not a file that VecNormalize.save() wrote. "
                "Name the model's own with normalizer=FILE."
            ) from None
        every = [*self.obs.values(), *([self._returns] if self._returns else [])]
        if not all(np.isfinite(x).all() for moments in every for x in moments):
            raise BadInput(f"The statistics in {path} are NaN or infinite. Use an earlier file.")

    def options(self) -> NormalizerOptions | None:
        """Our settings for the same normalising of observations, if it does any."""
        options = NormalizerOptions(
            center=True,
            images=False,
            clip=self._clip if np.isfinite(self._clip) else None,
            ema_rate=0.0,
            freeze_after=None,
        )
        return options if self.obs else None

    def normalize(self, key: str, values: np.ndarray) -> np.ndarray:
        """As it does itself."""
        if key not in self.obs:
            return values
        mean, variance, _ = self.obs[key]
        return ((values - mean) / np.sqrt(variance + VARIANCE_FLOOR)).clip(-self._clip, self._clip)

    def padding(self, observations: Observations) -> dict[str, list[float]]:
        """The raw frames that it makes zeros of, if frames were stacked after it."""
        return {
            key: self.obs[key].mean.ravel().tolist()
            for key, part in observations.parts.items()
            if key in self.obs and self.obs[key].mean.size < np.prod(part.shape)
        }

    def fill(self, model: Model, views: Mapping[str, View]) -> None:
        """Copy the statistics into a model that was built with `options`."""
        if self._returns:
            scale = model.reward_scale
            _copy(self._returns, np.array(0), scale.moments)
            scale.divisor.copy_((scale.moments.variance + VARIANCE_FLOOR).sqrt())
            scale.unit.copy_(scale.divisor)
        if not self.obs:
            return
        parts = model.architecture.observations.parts
        keys = [key for key, part in parts.items() if part.kind == "box"]
        if odd := sorted(set(keys) ^ set(self.obs)):
            raise BadInput(
                f"{self.path} cannot be converted, because of the observation {odd[0]!r}: "
                "ours normalises every Box that is not an image, and nothing else."
            )
        for key, normalizer in zip(keys, model.actor.normalizer.parts, strict=True):
            order, size = views[key].order, self.obs[key].mean.size
            if size == order.size:
                sources = order.argsort(axis=None)
            elif size == np.prod(parts[key].frame_shape):
                sources = np.arange(order.size) % size
            else:
                raise BadInput(
                    f"{self.path} is for observations of {size} numbers, but the env's have "
                    f"{order.size}. Name the model's own with normalizer=FILE."
                )
            _copy(self.obs[key], sources, normalizer.get_submodule("moments"))


def _moments(theirs: Inert, epsilon: float) -> Moments:
    mean, variance, count = (numbers(theirs.state[key]) for key in ("mean", "var", "count"))
    return Moments(mean, variance + (epsilon - VARIANCE_FLOOR), float(count))


def _copy(theirs: Moments, sources: np.ndarray, ours: Any) -> None:
    """`sources` says which of their numbers each of ours is."""
    assert isinstance(ours, RunningMoments)
    for into, values in (ours.mean, theirs.mean), (ours.variance, theirs.variance):
        into.copy_(torch.tensor(np.take(values, sources)).reshape(into.shape))
    ours.count.fill_(theirs.seen)
