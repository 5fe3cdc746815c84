"""From a normalised observation to features: an encoder per key, any memory, then an MLP."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat

import torch
from torch import Tensor, nn

from rltrain.envs.spec import Call
from rltrain.envs.user_code import takes
from rltrain.errors import BadInput
from rltrain.networks.encoders import CNN, Encoder, default_encoder, is_convolved
from rltrain.networks.extractors import ALL, Extractor, JointExtractor, is_extractor, joint_parts
from rltrain.networks.layers import MLP
from rltrain.networks.memory import Memory, Remembered
from rltrain.networks.options import NetworkOptions
from rltrain.networks.sets import group_encoders
from rltrain.networks.user_modules import EXAMPLE_ROWS, UserModule, example
from rltrain.spaces.observations import Part

EXTRA = "@extra"  # the key under which a user's whole body gets an action, or shared features


class Body(nn.Module):
    """Turns normalised observations into `size` features, which a head reads."""

    def __init__(
        self,
        parts: Mapping[str, Part],
        hidden: Sequence[int],
        options: NetworkOptions,
        extra_size: int = 0,
    ) -> None:
        """`extra_size` is of an input beside the observation: an action, or shared features."""
        super().__init__()
        joint = joint_parts(parts, options)
        rest = {
            key: part for key, part in parts.items() if part.kind != "mask" and key not in joint
        }
        groups = group_encoders(
            {k: x for k, x in rest.items() if k not in options.encoders}, options
        )
        self.keys = [key for key in rest if not any(key in group.parts for group in groups)]
        encoders = [encoder_of(key, parts[key], options) for key in self.keys]
        encoders += [JointExtractor(options.encoders[ALL], joint)] if joint else []
        encoders += groups
        self.encoders = nn.ModuleList(encoders)
        size = sum(encoder.size for encoder in encoders)
        self.memory = Memory(size, options) if options.memory else None
        self.carry_size = self.memory.carry_size if self.memory else 0
        inputs = size + extra_size
        if self.memory:  # an action is not remembered: it joins afterwards, with the observation
            inputs = self.memory.size + (inputs if extra_size else 0)
        self.mlp: MLP | UserModule = MLP(inputs, hidden, options)
        self.size = self.mlp.size

    def forward(self, obs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        """The features. With memory, `obs` has to be `Remembered`."""
        if self.memory is None:
            return self.mlp(self.encode(obs, *extra))
        if not isinstance(obs, Remembered):
            raise BadInput(
                "A network with memory got observations without their past. Pass it a batch's "
                "obs or next_obs as they are, or use network=auto."
            )
        recalled = self.memory.output(obs.carries_of(self.memory, self.encode(obs.runs)))
        return self.mlp(torch.cat([recalled, self.encode(obs, *extra)], -1) if extra else recalled)

    def step(self, obs: Mapping[str, Tensor], carry: Tensor) -> tuple[Tensor, Tensor]:
        """The features and the next carry."""
        if self.memory is None:
            return self(obs), carry
        carry = self.memory.cell(carry, self.memory.gates(self.encode(obs)))
        return self.recall(carry), carry

    def encode(self, obs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        """The codes of all parts and any extra input, side by side."""
        inputs = chain((obs[key] for key in self.keys), repeat(obs))  # the last read several parts
        codes = [encode(each) for encode, each in zip(self.encoders, inputs, strict=False)]
        codes += extra
        return codes[0] if len(codes) == 1 else torch.cat(codes, -1)

    def recall(self, carry: Tensor) -> Tensor:
        """The features, from a carry that has taken in the latest observation."""
        assert self.memory
        return self.mlp(self.memory.output(carry))


def encoder_of(key: str, part: Part, options: NetworkOptions) -> Encoder | UserModule:
    """The user's encoder for that key, or else ours."""
    if (call := options.encoders.get(key)) is None or part.kind == "features":
        return default_encoder(part, options)
    if is_extractor(call):
        return Extractor(key, call, part)
    return UserModule(f"network.encoders.{key}", call, example(part), shape=tuple(part.shape))


class _WholeUserBody(Body):
    """The user's module gets a dict of all parts."""

    def __init__(self, key: str, call: Call, parts: Mapping[str, Part], extra_size: int) -> None:
        nn.Module.__init__(self)
        inputs = {name: example(part) for name, part in parts.items() if part.kind != "mask"}
        self.keys, self.memory, self.carry_size = list(inputs), None, 0
        if extra_size:
            inputs[EXTRA] = torch.zeros(EXAMPLE_ROWS, extra_size)
        shapes = {name: tuple(rows.shape[1:]) for name, rows in inputs.items()}
        self.mlp = UserModule(key, call, inputs, shapes=shapes)
        self.size = self.mlp.size

    def forward(self, obs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        return self.mlp({key: obs[key] for key in self.keys} | ({EXTRA: extra[0]} if extra else {}))


def make_body(
    role: str,
    parts: Mapping[str, Part],
    hidden: Sequence[int],
    options: NetworkOptions,
    extra_size: int = 0,
) -> Body:
    """`role` is `actor` or `critic`. The user's module for it takes the place of `hidden`."""
    key, call = f"network.{role}_body", getattr(options, f"{role}_body")
    if call is None:
        return Body(parts, hidden, options, extra_size)
    if takes(call, "shapes"):
        if options.memory or options.encoders:
            raise BadInput(
                f"{key} takes shapes, so it replaces the encoders and the memory too. To keep "
                "them in front of it, let it take input_size instead."
            )
        return _WholeUserBody(key, call, parts, extra_size)
    if is_extractor(call) and not takes(call, "input_size"):
        raise BadInput(
            f"{key} takes observation_space, so it is an encoder. Name it as "
            f"network.encoders.obs, or for a Dict observation as network.encoders.{ALL}."
        )
    body = Body(parts, [], options, extra_size)
    body.mlp = UserModule(key, call, torch.zeros(EXAMPLE_ROWS, body.size), input_size=body.size)
    body.size = body.mlp.size
    return body


class SharedEncoder(nn.Module):
    """Encodes images once, for an actor and its critics. Without any, it does nothing."""

    def __init__(self, parts: Mapping[str, Part], options: NetworkOptions) -> None:
        super().__init__()
        self._by_key: dict[str, Encoder | UserModule] = {}
        for key, part in parts.items():
            if key in options.encoders and part.kind == "image":
                self._by_key[key] = encoder_of(key, part, options)
            elif is_convolved(part, options) and not options.encoders.keys() & {key, ALL}:
                self._by_key[key] = CNN(part, options, ends_in_maps=True)
        if parts and not self._by_key:
            raise BadInput(
                "An actor and its critics of actions can share only an image's encoder, and this "
                "run has none. Use network.shared=false; algo.critic.sharing shares layers among "
                "the critics."
            )
        self.encoders = nn.ModuleList(self._by_key.values())  # a ModuleDict refuses keys with dots

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return obs | {key: encode(obs[key]) for key, encode in self._by_key.items()}

    def encoded(self, parts: Mapping[str, Part]) -> dict[str, Part]:
        """`parts` as they come out of it."""
        sizes = {key: encoder.size for key, encoder in self._by_key.items() if key in parts}
        return dict(parts) | {
            key: Part(path=None, kind="features", shape=[size], dtype="float32")
            for key, size in sizes.items()
        }
