"""From a Stable-Baselines3 model to one of ours that gives the same actions and values."""

import re
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from rltrain.networks.actor import Architecture
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.body import Body
from rltrain.networks.critics import EnsembleOptions
from rltrain.networks.encoders import CNN, ChannelsFirst
from rltrain.networks.heads import BoxHead, DiscreteHead, Head, HeadOptions, MultiDiscreteHead
from rltrain.networks.layers import EnsembleLinear
from rltrain.networks.model import Model
from rltrain.networks.options import NetworkOptions
from rltrain.policy.sb3.archive import ACTOR_CRITIC, Archive
from rltrain.policy.sb3.spaces import check_actions, mismatch, views_of
from rltrain.policy.sb3.vec_normalize import VecNormalize
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.observations import Observations

Layer = tuple[Tensor, Tensor]  # a weight and a bias
_SDE_EPSILON = 1e-6
ArchitectureMaker = Callable[..., Architecture]  # from a head, any ensemble, and keys of `network`
_SAC_LOG_STD_RANGE = [-20.0, 2.0]
_SAC_CLIP_MEAN = 2.0
_TD3_NOISE = 0.1  # for sampled actions. Their own noise is stored as a pickle


class Layers:
    """An archive's layers by name. It keeps track of those that have not been asked for."""

    def __init__(self, archive: Archive, observations: Observations) -> None:
        self._archive, self._observations = archive, observations
        self.weights, self.views = archive.weights, views_of(archive, observations)
        # Target networks and gSDE's own are not kept, and PPO's extractor has several names.
        copies = r"\w+_target\.|(actor\.)?sde_features_extractor\.|features_extractor\."
        self.unread = {name for name in self.weights if not re.match(copies, name)}

    def tensor(self, name: str) -> Tensor:
        if name not in self.weights:
            raise self._archive.refusal(f"a network without {name}")
        self.unread.discard(name)
        return self.weights[name].float()

    def one(self, name: str) -> Layer:
        """One linear layer or convolution."""
        return self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")

    def sequence(self, name: str) -> list[Layer]:
        """The layers of an `nn.Sequential`, where an activation follows each."""
        layers: list[Layer] = []
        while f"{name}.{2 * len(layers)}.weight" in self.weights:
            layers.append(self.one(f"{name}.{2 * len(layers)}"))
        return layers

    def cnn_features(self) -> int | None:
        sizes = (len(x) for name, x in self.weights.items() if name.endswith(".linear.0.bias"))
        return next(sizes, None)

    def fill_encoders(self, body: Body, extractor: str) -> None:
        """Copy the CNNs of the features extractor with that name."""
        for key, encoder in zip(body.keys, body.encoders, strict=True):
            if not isinstance(encoder, CNN):
                continue
            part, order = self._observations.parts[key], torch.tensor(self.views[key].order)
            name = f"{extractor}.extractors.{key}" if part.path else extractor
            convolutions = self.sequence(f"{name}.cnn")
            if not convolutions:
                raise self._archive.refusal(f"a CNN for some images, but not for {key!r}")
            if not ChannelsFirst(part)(torch.arange(order.numel()))[0].equal(order):
                raise self._archive.refusal(f"a CNN that takes another axis of {key!r} as channels")
            weight, bias = self.one(f"{name}.linear.0")
            # Theirs flattens channel by channel, and ours pixel by pixel.
            weight = weight.unflatten(1, (len(convolutions[-1][1]), -1)).mT.flatten(1)
            self.fill(encoder, [*convolutions, (weight, bias)])

    def on_our_inputs(self, body: Body, layers: list[Layer]) -> list[Layer]:
        """`layers`, with the first one changed to read the codes of our encoders."""
        (weight, bias), first = layers[0], 0
        weight = weight.clone()
        for key, encoder in zip(body.keys, body.encoders, strict=True):
            part, size = self._observations.parts[key], int(encoder.size)  # type: ignore[arg-type]
            columns, first = weight[:, first : first + size], first + size
            order, brightest, _ = self.views[key]
            if part.kind != "discrete" and not isinstance(encoder, CNN) and len(columns.T) == size:
                columns.copy_(columns[:, order.argsort(axis=None)] * (part.brightest / brightest))
        return [(weight, bias), *layers[1:]]

    def fill(self, module: nn.Module, layers: list[Layer], member: int = 0) -> None:
        """Copy `layers` into those of `module`, in order, or into one `member` of an ensemble."""
        kinds = nn.Linear | nn.Conv2d | EnsembleLinear
        own = [layer for layer in module.modules() if isinstance(layer, kinds)]
        for layer, (weight, bias) in zip(own, layers, strict=True):
            assert layer.bias is not None
            into = layer.weight.data, layer.bias.data
            if isinstance(layer, EnsembleLinear):
                into = into[0][member].T, into[1][member, 0]
            if into[0].shape != weight.shape:
                theirs = f"has a layer of {weight.shape[1]} inputs where {into[0].shape[1]} fit"
                raise mismatch(self._archive, theirs, self._observations)
            into[0].copy_(weight)
            into[1].copy_(bias)

    def sde_variance(self, name: str, actions: int) -> Layer:
        """The layer from squared features to the variance of gSDE's noise."""
        log_std = self.tensor(name)
        std = log_std.exp()
        if self._archive.option("use_expln"):
            std = std.where(log_std <= 0, log_std.log1p() + 1)
        return std.square().T.expand(actions, -1), torch.full([actions], _SDE_EPSILON)

    def fill_on_policy_head(self, head: Head, layer: Layer) -> None:
        """Copy PPO's or A2C's last layer, and any deviation."""
        weight, bias = layer
        if isinstance(head, DiscreteHead):
            self.fill(head, [layer])
        elif isinstance(head, MultiDiscreteHead):
            # Ours pads each action's logits. A bit has one logit there, that of the value 1.
            used = head.exists.flatten()
            used = used if len(bias) == used.sum() else torch.arange(len(used)) % 2 == 1
            padded = torch.zeros(len(used), weight.shape[1]), torch.zeros(len(used))
            padded[0][used], padded[1][used] = weight, bias
            self.fill(head, [padded])
        else:  # unless it is squashed, theirs acts in the env's units, and ours in [-1, 1]
            assert isinstance(head, BoxHead)
            middle, radius, _, _ = head.bounds.table
            radius = radius.where(radius > 0, 1.0)
            if self._archive.option("squash_output"):
                middle, radius = torch.zeros_like(middle), torch.ones_like(radius)
            outputs = [(weight / radius[:, None], (bias - middle) / radius)]
            if self._archive.uses_sde():
                weight, bias = self.sde_variance("log_std", len(bias))
                outputs.append((weight / radius[:, None] ** 2, bias / radius**2))
            else:
                head.log_std.data.copy_(self.tensor("log_std") - radius.log())
            self.fill(head, outputs)


def convert(
    archive: Archive,
    observations: Observations,
    actions: Actions,
    network: NetworkOptions,
    normalizer: VecNormalize | None,
) -> Model:
    """The model for an env with these spaces. `network` gives the keys that the archive lacks."""
    archive.check_convertible()
    layers = Layers(archive, observations)
    check_actions(archive, actions)
    features = layers.cnn_features()
    if features and not any(part.kind == "image" for part in observations.parts.values()):
        raise archive.refusal(f"a CNN, while the env has no image ({observations})")

    def plan(head: HeadOptions, ensemble: EnsembleOptions | None = None, **keys: Any) -> Any:
        encoder = {"encoder": "auto" if features else "mlp", "cnn_features": features}
        keys = {"activation": archive.activation(), "shared": False, **encoder, **keys}
        return Architecture(
            observations=observations,
            actions=actions,
            network=network.model_copy(update={"layer_norm": False} | keys),
            normalizer=normalizer.options() if normalizer else None,
            head=head,
            ensemble=ensemble,
        )

    with torch.random.fork_rng(devices=[]):  # initialising would move the caller's generator
        if archive.family() == ACTOR_CRITIC:
            gaussian = "squashed_gaussian" if archive.option("squash_output") else "gaussian"
            kind: Any = gaussian if isinstance(actions, BoxActions) else "categorical"
            head = HeadOptions(kind=kind, sde=archive.uses_sde())
            model: Model = _actor_critic(layers, plan, head)
        elif archive.family() == "DQN":
            model = _q_network(layers, plan, float(archive.settings.get("exploration_rate", 0)))
        else:
            model = _actor_q(layers, plan, archive)
    if layers.unread:
        raise archive.refusal(f"a layer of its own, {min(layers.unread)}")
    if normalizer:
        normalizer.fill(model, layers.views)
    return model


def _actor_critic(layers: Layers, plan: ArchitectureMaker, head: HeadOptions) -> ActorCritic:
    trunk = layers.sequence("mlp_extractor.shared_net")  # before version 1.8
    actor = [*trunk, *layers.sequence("mlp_extractor.policy_net"), layers.one("action_net")]
    critic = [*trunk, *layers.sequence("mlp_extractor.value_net"), layers.one("value_net")]
    # Before version 1.7 there was one extractor, under one name.
    has_two = any(name.startswith("pi_features_extractor.") for name in layers.weights)
    extractors = [f"{role}features_extractor" for role in (("pi_", "vf_") if has_two else ("", ""))]
    first, second = (
        [x for name, x in layers.weights.items() if name.startswith(each)] for each in extractors
    )
    # Our critic can share all of the actor's hidden layers or none, so else it gets a copy.
    shared = bool(first) and len(actor) == 1 and all(map(torch.equal, first, second))
    sizes = {"hidden": _widths(actor), "critic_hidden": _widths(critic)}
    model = ActorCritic(plan(head, shared=shared, **sizes))
    last = _fill_body(layers, model.actor.body, extractors[0], actor)
    layers.fill_on_policy_head(model.actor.head, last)
    layers.fill(model.critic.head, [_fill_body(layers, model.critic.body, extractors[1], critic)])
    if shared:
        layers.unread -= {name for name in layers.unread if name.startswith(extractors[1])}
    return model


def _q_network(layers: Layers, plan: ArchitectureMaker, epsilon: float) -> Model:
    network = layers.sequence("q_net.q_net") or [layers.one("q_net.q_net.0")]
    model = Model(plan(HeadOptions(kind="greedy", noise=epsilon), hidden=_widths(network)))
    last = _fill_body(layers, model.actor.body, "q_net.features_extractor", network)
    layers.fill(model.actor.head, [last])
    return model


def _actor_q(layers: Layers, plan: ArchitectureMaker, archive: Archive) -> ActorQ:
    if archive.family() in ("SAC", "TQC"):
        is_clipped = "actor.mu.0.weight" in layers.weights
        head = HeadOptions(
            kind="squashed_gaussian",
            log_std_range=_SAC_LOG_STD_RANGE,
            clamps_log_std=True,
            sde=archive.uses_sde(),
            clip_mean=archive.option("clip_mean", _SAC_CLIP_MEAN) if is_clipped else None,
        )
        hidden = layers.sequence("actor.latent_pi")
        outputs = [layers.one("actor.mu.0" if is_clipped else "actor.mu")]
        outputs += [] if head.sde else [layers.one("actor.log_std")]
    else:
        head = HeadOptions(kind="deterministic", noise=_TD3_NOISE)
        *hidden, last = layers.sequence("actor.mu") or [layers.one("actor.mu.0")]
        outputs = [last]
    critics = [layers.sequence("critic.qf0") or [layers.one("critic.qf0.0")]]
    while critic := layers.sequence(f"critic.qf{len(critics)}"):
        critics.append(critic)
    ensemble = EnsembleOptions(
        count=len(critics),
        sharing="none",
        atoms=None,
        support=10.0,
        quantiles=len(critics[0][-1][1]) if archive.family() == "TQC" else None,
        dropped=archive.settings.get("top_quantiles_to_drop_per_net", 0),
    )
    sizes = {"hidden": [len(bias) for _, bias in hidden], "critic_hidden": _widths(critics[0])}
    model = ActorQ(plan(head, ensemble, **sizes))

    body, extractor = model.actor.body, "actor.features_extractor"
    outputs = [_fill_body(layers, body, extractor, [*hidden, output]) for output in outputs]
    if head.sde:
        outputs.append(layers.sde_variance("actor.log_std", model.actor.head.size))
    layers.fill(model.actor.head, outputs)
    body = cast(Body, model.critic.body)
    layers.fill_encoders(body, "critic.features_extractor")
    for member, critic in enumerate(critics):
        *hidden, last = layers.on_our_inputs(body, critic)
        layers.fill(model.critic.members, hidden, member)
        layers.fill(model.critic.head, [last], member)
    return model


def _fill_body(layers: Layers, body: Body, extractor: str, network: list[Layer]) -> Layer:
    """Copy the extractor and the hidden layers of `network`, and return its last layer."""
    layers.fill_encoders(body, extractor)
    *hidden, last = layers.on_our_inputs(body, network)
    layers.fill(body.mlp, hidden)
    return last


def _widths(network: list[Layer]) -> list[int]:
    return [len(bias) for _, bias in network[:-1]]
