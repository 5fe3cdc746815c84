"""A `model.zip` of Stable-Baselines3: its settings as JSON, and its weights.

A setting that JSON cannot hold is stored there as a pickle, with a description of each of its
attributes beside it. No code that a pickle holds or names is run.
"""

import base64
import io
import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.errors import BadInput

ACTOR_CRITIC = "PPO or A2C"
_FAMILIES = {  # by the module of the policy's class
    "stable_baselines3.common.policies": ACTOR_CRITIC,
    "stable_baselines3.sac.policies": "SAC",
    "sb3_contrib.tqc.policies": "TQC",
    "stable_baselines3.td3.policies": "TD3 or DDPG",
    "stable_baselines3.dqn.policies": "DQN",
}
_ACTIVATIONS = ("Tanh", "ReLU", "ELU", "GELU", "SiLU")
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")


class Inert(dict[Any, Any]):
    """Stands in for every class and function, and only keeps what it is given."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None  # usually an object's attributes

    def __new__(cls, *arguments: Any, **named: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *arguments: Any, **named: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        """The items of a deque, say, are not needed."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Inert", (Inert,), {"name": name})


def read_pickle(contents: bytes) -> Any:
    """Plain data as it is, and an `Inert` for anything else. A damaged one can raise anything."""
    return _Unpickler(io.BytesIO(contents)).load()


def numbers(value: Any) -> np.ndarray:
    """A number or a NumPy array from `read_pickle`, as an array."""
    if not isinstance(value, Inert):
        return np.array(float(value))
    order: Any
    if value.name == "scalar":
        (dtype, raw), shape, order = value.arguments, (), "C"
    elif value.name == "_frombuffer":  # from protocol 5 on
        raw, dtype, shape, order = value.arguments
    else:
        _, shape, dtype, is_fortran, raw = value.state
        order = "F" if is_fortran else "C"
    return np.frombuffer(raw, dtype.state[1] + dtype.arguments[0]).reshape(shape, order=order)


@dataclass(frozen=True)
class Archive:
    path: Path
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    temperature: float | None  # SAC's weight of entropy

    def family(self) -> str:
        """The algorithms that have this kind of policy."""
        module = str(self.settings["policy_class"].get("__module__"))
        if module not in _FAMILIES:
            known = "PPO, A2C, TRPO, SAC, TQC, TD3, DDPG or DQN"
            raise self.refusal(f"a policy from {module}, not from {known}")
        return _FAMILIES[module]

    def algorithm(self) -> str:
        """The family, or where the settings tell more, the algorithm."""
        return "TRPO" if "cg_max_steps" in self.settings else self.family()

    def option(self, key: str, default: Any = None) -> Any:
        return (self.settings.get("policy_kwargs") or {}).get(key, default)

    def uses_sde(self) -> bool:
        """Whether it explores with gSDE, whose log-deviations are a matrix."""
        return any(k.endswith("log_std") and x.ndim == 2 for k, x in self.weights.items())

    def unpickled(self, key: str) -> Any:
        """What `read_pickle` makes of a setting, or None."""
        try:
            return read_pickle(base64.b64decode(self.settings[key][":serialized:"]))
        except Exception:  # a pickle can raise anything
            return None

    def activation(self) -> str:
        """The hidden layers' activation, as `network.activation` names it."""
        default = "tanh" if self.family() == ACTOR_CRITIC else "relu"
        given = self._own_class("activation_fn", "torch.nn.modules.activation", _ACTIVATIONS)
        return given.lower() if given else default

    def check_convertible(self) -> None:
        """Raise `BadInput` for a setting that changes the policy in a way that ours cannot."""
        self.family()
        self._own_class(
            "features_extractor_class", "stable_baselines3.common.torch_layers", _EXTRACTORS
        )
        if not self.option("normalize_images", True):
            raise self.refusal("normalize_images=False")

    def refusal(self, feature: str) -> BadInput:
        return BadInput(
            f"{self.path} has {feature}, which cannot be converted. Record its episodes with "
            "Minari's DataCollector instead, and clone it with algo=bc."
        )

    def _own_class(self, key: str, module: str, names: tuple[str, ...]) -> str | None:
        """The name of the class under `key` in `policy_kwargs`, which has to be one of `names`."""
        if (text := self.option(key)) is None:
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
    except Exception:  # damage shows as errors of many kinds
        return False


def point_to_import(path: Path) -> None:
    """Raise `BadInput` if a command that takes our own files was given such a model."""
    if is_sb3_model(path):
        raise BadInput(
            f"{path} is a Stable-Baselines3 model. Convert it first: "
            f"rltrain import {path} env=ITS_ENV out=policy.pt"
        )


def read_archive(path: Path) -> Archive:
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
            # The first name is that of early versions.
            variables = _tensors(archive, "tensors.pth", "pytorch_variables.pth")
    except Exception:
        raise BadInput(f"{path} is damaged, or holds more than weights. Save it again.") from None
    for name in ("policy_class", "observation_space", "action_space"):
        if not (isinstance(settings, dict) and isinstance(settings.get(name), dict)):
            raise BadInput(f"{path} does not describe its {name}. Save it without exclude=.")
    for name, values in (weights | variables).items():
        if not values.isfinite().all():
            raise BadInput(
                f"{path} has NaN or infinity in {name}, so its training has diverged. "
                "Import an earlier checkpoint."
            )
    temperature = variables.get("ent_coef_tensor")
    if "log_ent_coef" in variables:
        temperature = variables["log_ent_coef"].detach().exp()
    return Archive(path, settings, weights, None if temperature is None else temperature.item())


def _tensors(archive: zipfile.ZipFile, *names: str) -> dict[str, Tensor]:
    found: dict[str, Any] = {}
    for name in set(names) & set(archive.namelist()):
        found |= torch.load(io.BytesIO(archive.read(name)), "cpu", weights_only=True) or {}
    return {name: values for name, values in found.items() if isinstance(values, Tensor)}
