"""A features extractor of Stable-Baselines3, which wants an `observation_space`, as an encoder."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from rltrain.envs.spec import Call
from rltrain.envs.user_code import takes
from rltrain.errors import BadInput, suggest
from rltrain.networks.encoders import ChannelsFirst, Encoder, OneHot
from rltrain.networks.options import NetworkOptions
from rltrain.networks.user_modules import UserModule, example
from rltrain.spaces.observations import Part

ALL = "all"  # the key in `network.encoders` of an extractor for a whole Dict observation


def is_extractor(call: Call) -> bool:
    """Whether the user's module is written for Stable-Baselines3."""
    return takes(call, "observation_space") and not takes(call, "shape")


def joint_parts(parts: Mapping[str, Part], options: NetworkOptions) -> dict[str, Part]:
    """What `network.encoders.all` reads: the env's own parts that have no encoder of their own."""
    if ALL not in options.encoders or ALL in parts:
        return {}
    own = {key: part for key, part in parts.items() if part.path is not None and not part.items}
    return {k: part for k, part in own.items() if part.kind != "mask" and k not in options.encoders}


def check_encoder_keys(parts: Mapping[str, Part], options: NetworkOptions) -> None:
    """Raise `BadInput` for an entry of `network.encoders` that would have nothing to read."""
    for key, call in options.encoders.items():
        if key in parts and parts[key].items:
            raise BadInput(
                f"network.encoders.{key} would not see which rows of that set are padding. Use a "
                "network.actor_body and critic_body that take shapes, which get the mask too."
            )
        if key in parts and parts[key].kind != "mask":
            continue
        if key != ALL:
            whole = f" For the whole Dict, use {ALL}." * (key == "obs" and is_extractor(call))
            raise BadInput(
                f"network.encoders: the observation has no {key}. {suggest(key, parts)}{whole}"
            )
        if not any(part.path for part in joint_parts(parts, options).values()):
            raise BadInput(
                f"network.encoders.{ALL} reads the parts of a Dict that have no encoder of their "
                "own, and there are none. A plain observation has the key obs."
            )
        if not is_extractor(call):
            raise BadInput(
                f"network.encoders.{ALL} has to take observation_space. "
                "A module that takes shapes goes in network.actor_body."
            )


class Extractor(Encoder):
    """The extractor of one part."""

    def __init__(self, key: str, call: Call, part: Part) -> None:
        super().__init__()
        self.prepare = _Preprocessing(part)
        inputs, space = self.prepare(example(part)), self.prepare.space
        self.user = UserModule(f"network.encoders.{key}", call, inputs, observation_space=space)
        self.size = self.user.size

    def forward(self, values: Tensor) -> Tensor:
        return self.user(self.prepare(values))


class JointExtractor(Encoder):
    """The extractor of several parts. It has a Dict space, and gets a dict."""

    def __init__(self, call: Call, parts: Mapping[str, Part]) -> None:
        super().__init__()
        self._by_key = {key: _Preprocessing(part) for key, part in parts.items()}
        self.prepare = nn.ModuleList(self._by_key.values())  # a ModuleDict refuses keys with dots
        space = spaces.Dict([(key, each.space) for key, each in self._by_key.items()])
        inputs = self._prepared({key: example(part) for key, part in parts.items()})
        self.user = UserModule(f"network.encoders.{ALL}", call, inputs, observation_space=space)
        self.size = self.user.size

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        return self.user(self._prepared(obs))

    def _prepared(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {key: prepare(obs[key]) for key, prepare in self._by_key.items()}


class _Preprocessing(nn.Module):
    """A normalised part as SB3 would hand it over, and the `space` that SB3 would name."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.space: Space = spaces.Box(-np.inf, np.inf, part.shape)
        self.convert: nn.Module = nn.Identity()
        if part.kind == "image":
            self.convert = ChannelsFirst(part)
            shape = self.convert(torch.zeros(1, *part.shape)).shape[1:]
            self.space = spaces.Box(0, 255, shape, np.uint8)  # SB3 knows an image by this
        elif part.kind in ("discrete", "task"):
            self.convert = OneHot(part)
            counts = np.resize(part.choices, math.prod(part.shape))
            self.space = spaces.MultiDiscrete(counts) if part.shape else spaces.Discrete(counts[0])

    def forward(self, values: Tensor) -> Tensor:
        return self.convert(values).contiguous()  # an extractor may call `view` on its maps
