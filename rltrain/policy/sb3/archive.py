"""A `model.zip` of Stable-Baselines3: its settings as JSON, and its weights. Nothing is unpickled.

A setting that JSON cannot hold is stored there as a pickle, with a description of each of its
attributes beside it. Only those descriptions are read.
"""

import io
import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rltrain.errors import BadInput

_FAMILIES = {  # by the module of the policy's class
    "stable_baselines3.common.policies": "PPO or A2C",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3 or DDPG",
    "stable_baselines3.dqn.policies": "DQN",
}
_ACTIVATIONS = ("Tanh", "ReLU", "ELU", "GELU", "SiLU")
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, ValueError, RuntimeError, EOFError)


@dataclass(frozen=True)
class Archive:
    """What a `model.zip` holds."""

    path: Path
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    temperature: float | None  # SAC's weight of entropy

    def family(self) -> str:
        """The algorithms that have this kind of policy."""
        module = str(self.settings["policy_class"].get("__module__"))
        if module not in _FAMILIES:
            raise self.refusal(f"a policy from {module}, not from PPO, A2C, SAC, TD3, DDPG or DQN")
        return _FAMILIES[module]

    def activation(self) -> str:
        """The hidden layers' activation, as `network.activation` names it."""
        default = "tanh" if self.family() == "PPO or A2C" else "relu"
        given = self._own_class("activation_fn", "torch.nn.modules.activation", _ACTIVATIONS)
        return given.lower() if given else default

    def check_convertible(self) -> None:
        """Raise `BadInput` for a setting that changes the policy in a way that ours cannot."""
        self.family()
        self._own_class(
            "features_extractor_class", "stable_baselines3.common.torch_layers", _EXTRACTORS
        )
        if self.settings.get("use_sde"):
            raise self.refusal("gSDE (use_sde=True)")
        if not self._policy_kwargs().get("normalize_images", True):
            raise self.refusal("normalize_images=False")

    def seems_normalized(self) -> bool:
        """Whether it looks as if it had been trained under VecNormalize.

        Only on-policy models show it themselves. For others, the hint is a file beside them.
        """
        if self.family() == "PPO or A2C":
            return self.settings.get("_last_original_obs") is not None
        nearby = [*self.path.parent.glob("*.pkl"), *self.path.with_suffix("").glob("*.pkl")]
        return any("normalize" in file.name.lower() for file in nearby)

    def refusal(self, feature: str) -> BadInput:
        """The error for something in the model that cannot be converted."""
        return BadInput(
            f"{self.path} has {feature}, which cannot be converted. Record its episodes with "
            "Minari's DataCollector instead, and clone it with algo=bc."
        )

    def _policy_kwargs(self) -> dict[str, Any]:
        return self.settings.get("policy_kwargs") or {}

    def _own_class(self, key: str, module: str, names: tuple[str, ...]) -> str | None:
        """The name of the class under `key` in `policy_kwargs`, which has to be one of `names`."""
        if (text := self._policy_kwargs().get(key)) is None:
            return None
        for name in names:
            if text == f"<class '{module}.{name}'>":
                return name
        raise self.refusal(f"{key}={text}")


def is_sb3_model(path: Path) -> bool:
    """Whether `path` is a zip file with the members that Stable-Baselines3 writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"data", "policy.pth"} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def point_to_import(path: Path) -> None:
    """Raise `BadInput` if a command that takes our own files was given such a model."""
    if is_sb3_model(path):
        raise BadInput(
            f"{path} is a Stable-Baselines3 model. Convert it first: "
            f"rltrain import {path} env=ITS_ENV out=policy.pt"
        )


def read_archive(path: Path) -> Archive:
    """Read a model, or raise `BadInput`."""
    if not path.is_file():
        raise BadInput(f"{path} is not a file. Name the model.zip that model.save() wrote.")
    if not is_sb3_model(path):
        raise BadInput(
            f"{path} is damaged, or is not a Stable-Baselines3 model: that is a zip file with "
            "the members data and policy.pth, which model.save() writes."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            settings, weights = json.loads(archive.read("data")), _tensors(archive, "policy.pth")
            variables = _tensors(archive, "pytorch_variables.pth")
    except _DAMAGE:
        raise BadInput(f"{path} is damaged, or holds more than weights. Save it again.") from None
    for name in ("policy_class", "observation_space", "action_space"):
        if not (isinstance(settings, dict) and isinstance(settings.get(name), dict)):
            raise BadInput(f"{path} does not describe its {name}. Save it without exclude=.")
    temperature = variables.get("ent_coef_tensor")
    if "log_ent_coef" in variables:
        temperature = variables["log_ent_coef"].detach().exp()
    return Archive(path, settings, weights, None if temperature is None else temperature.item())


def _tensors(archive: zipfile.ZipFile, name: str) -> dict[str, Tensor]:
    if name not in archive.namelist():
        return {}
    return torch.load(io.BytesIO(archive.read(name)), map_location="cpu", weights_only=True) or {}
