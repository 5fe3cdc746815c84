"""The statistics of Stable-Baselines3's VecNormalize. Its file is a pickle, so it needs trust."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.networks.normalizers import NormalizerOptions, RunningMoments

_OUR_EPSILON = 1e-8  # what our normalisers add to a variance


class _Attributes:
    """Stands in for every class of Stable-Baselines3, which therefore need not be installed."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_theirs = module.partition(".")[0] == "stable_baselines3"
        return _Attributes if is_theirs else super().find_class(module, name)


class VecNormalize:
    """What `VecNormalize.save` wrote. Making one runs any code that the file holds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                self._saved = vars(_Unpickler(file).load())
            self._scales_obs, self._scales_rewards = (
                self._saved[key] for key in ("norm_obs", "norm_reward")
            )
        except OSError as error:
            raise BadInput(f"Cannot read normalizer={path}: {error.strerror}.") from None
        except Exception as error:  # a pickle can raise anything
            raise BadInput(
                f"normalizer={path} is not a file that VecNormalize.save() wrote: {error!r}."
            ) from None

    def options(self) -> NormalizerOptions | None:
        """Our settings for the same normalising of observations, if it does any."""
        clip = float(self._saved["clip_obs"])
        options = NormalizerOptions(
            center=True,
            images=False,
            clip=clip if np.isfinite(clip) else None,
            ema_rate=0.0,
            freeze_after=None,
        )
        return options if self._scales_obs else None

    def fill(self, model: Model) -> None:
        """Copy the statistics into a model that was built with `options`."""
        if self._scales_rewards:
            scale = model.reward_scale
            self._copy(self._saved["ret_rms"], scale.moments)
            scale.divisor.copy_((scale.moments.variance + _OUR_EPSILON).sqrt())
            scale.unit.copy_(scale.divisor)
        if not self._scales_obs:
            return
        theirs = self._saved["obs_rms"]
        theirs = theirs if isinstance(theirs, dict) else {"obs": theirs}
        parts = model.architecture.observations.parts
        keys = [key for key, part in parts.items() if part.kind == "box"]
        if odd := sorted(set(keys) ^ set(theirs)):
            raise BadInput(
                f"normalizer={self._path} cannot be converted, because of the observation "
                f"{odd[0]!r}: ours normalises every Box that is not an image, and nothing else."
            )
        for key, normalizer in zip(keys, model.actor.normalizer.parts, strict=True):
            self._copy(theirs[key], normalizer.get_submodule("moments"))

    def _copy(self, theirs: Any, ours: Any) -> None:
        assert isinstance(ours, RunningMoments)
        if np.size(theirs.mean) != ours.mean.numel():
            raise BadInput(
                f"normalizer={self._path} is for observations of {np.size(theirs.mean)} numbers, "
                f"but the env's have {ours.mean.numel()}. Give the file of this model."
            )
        variance = theirs.var + (self._saved["epsilon"] - _OUR_EPSILON)
        ours.mean.copy_(torch.as_tensor(theirs.mean).reshape(ours.mean.shape))
        ours.variance.copy_(torch.as_tensor(variance).reshape(ours.mean.shape))
        ours.count.fill_(float(theirs.count))
