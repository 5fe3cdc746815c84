"""What an exported file can give beside its action: the action's distribution, and the value."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from rltrain.errors import BadInput
from rltrain.maths.distributions import (
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Greedy,
    MultiCategorical,
    SideBySide,
    SquashedGaussian,
    pick,
)
from rltrain.networks.actor import Actor
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.body import Body
from rltrain.networks.heads import BoxHead, GreedyHead, Head, NestedHead
from rltrain.networks.memory import Memory, Remembered
from rltrain.networks.model import Model
from rltrain.networks.normalizers import of_task
from rltrain.spaces.actions import BoxActions, DiscreteActions
from rltrain.spaces.nesting import Leaf, leaves_of
from rltrain.spaces.observations import TASK

Port = tuple[list[int], str]  # an input or output of the file: one row's shape, and the dtype


def port_name(kind: str, leaf: Leaf) -> str:
    """Such as `action`, or for a part of a Dict or a Tuple `action.arm.speed`."""
    return ".".join(map(str, [kind, *leaf.path]))


class Probabilities:
    """The distribution from which `policy.act(deterministic=False)` draws.

    A continuous action has a `mean` and a `std`, and `recipes` say how they make an action.
    """

    def __init__(self, actor: Actor) -> None:
        if getattr(actor.head, "weight_noise_size", 0):
            raise BadInput(
                "This policy samples by drawing noisy weights, so it has no probabilities to "
                "export. Leave them out of outputs."
            )
        self._options, self._leaves = actor.architecture.head, leaves_of(actor.architecture.actions)
        self.ports: dict[str, Port] = {}
        self.recipes: dict[str, dict[str, Any]] = {}
        for leaf, table in zip(self._leaves, self._tables(actor.head), strict=True):
            if table is None:
                size = sum(leaf.actions.mask_sizes())
                self.ports[port_name("probabilities", leaf)] = [size], "float32"
            else:
                self.ports |= {port_name(x, leaf): (leaf.shape, "float32") for x in ("mean", "std")}
                self.recipes[port_name("action", leaf)] = self._recipe(table)

    def __call__(self, head: Head, distribution: Distribution) -> list[Tensor]:
        """A tensor for each of `ports`."""
        pairs = list(zip(_heads(head), _parts(distribution), strict=True))
        if isinstance(head, BoxHead):  # a Dict or a Tuple of Boxes has one head
            both = self._columns(head, distribution, [])
            columns = [x[:, leaf.columns] for leaf in self._leaves for x in both]
        else:
            sizes = (leaf.actions.mask_sizes() for leaf in self._leaves)
            own = zip(pairs, sizes, strict=True)
            columns = [x for pair, its in own for x in self._columns(*pair, its)]
        shapes = (shape for shape, _ in self.ports.values())
        return [x.reshape(-1, *shape) for x, shape in zip(columns, shapes, strict=True)]

    def _columns(self, head: Head, distribution: Distribution, sizes: list[int]) -> list[Tensor]:
        match distribution:
            case Categorical(log_probs):
                return [log_probs.exp()]
            case MultiCategorical(Categorical(log_probs)):  # each row is padded to the longest
                return [torch.cat([log_probs[:, at, :n] for at, n in enumerate(sizes)], 1).exp()]
            case Greedy(values, allowed):
                best = distribution.sample(torch.zeros_like(values))[:, None]
                is_best = (torch.arange(values.shape[1]) == best).float()
                evenly = torch.ones_like(values) if allowed is None else allowed.float()
                epsilon = self._options.noise
                return [(1 - epsilon) * is_best + epsilon * evenly / evenly.sum(1, keepdim=True)]
            case SquashedGaussian(Gaussian(mean, log_std)):
                return [mean, log_std.exp().expand_as(mean)]
            case Gaussian(mean, log_std):
                return _in_env_units(head, mean, log_std.exp())
            case Deterministic(action):
                return _in_env_units(head, action, torch.full_like(action, self._options.noise))
        raise BadInput(
            f"This policy has a distribution of its own, {type(distribution).__name__}, whose "
            "probabilities cannot be exported. Leave them out of outputs."
        )

    def _tables(self, head: Head) -> list[Tensor | None]:
        """For each leaf of the actions, its columns of the head's bounds, if it is a Box."""
        if isinstance(head, BoxHead):
            return [head.bounds.table[:, leaf.columns] for leaf in self._leaves]
        return [own.bounds.table if isinstance(own, BoxHead) else None for own in _heads(head)]

    def _recipe(self, table: Tensor) -> dict[str, Any]:
        middle, radius, low, high = table
        if self._options.kind == "deterministic":  # it clips to its own range
            low, high = low.maximum(middle - radius), high.minimum(middle + radius)
        numbers, drawn = {"low": low, "high": high}, "mean + std * noise"
        if self._options.kind == "squashed_gaussian":
            numbers |= {"middle": middle, "radius": radius}
            drawn = f"middle + radius * tanh({drawn})"
        largest = torch.finfo(torch.float32).max  # JSON has no infinity
        lists = {name: x.clamp(-largest, largest).tolist() for name, x in numbers.items()}
        return {"formula": f"clip({drawn}, low, high)", **lists}


def _in_env_units(head: Head, mean: Tensor, std: Tensor) -> list[Tensor]:
    middle, radius, _, _ = cast(BoxHead, head).bounds.table.unbind()
    return [middle + radius * mean, (radius * std).expand_as(mean)]


def _heads(head: Head) -> Iterator[Head]:
    if isinstance(head, NestedHead):
        for part in head.parts:
            yield from _heads(cast(Head, part))
    else:
        yield head


def _parts(distribution: Distribution) -> Iterator[Distribution]:
    if isinstance(distribution, SideBySide):
        for part in distribution.parts:
            yield from _parts(part)
    else:
        yield distribution


class Value(nn.Module):
    """`policy.value` for a batch: of the state, or of the policy's likeliest action there."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        is_greedy = isinstance(model.actor.head, GreedyHead)
        known = [ActorCritic.value_at, ActorQ.value_at, *[Model.value_at] * is_greedy]
        if (own := type(model).value_at) not in known:
            lacks = "no critic" if own is Model.value_at else "a value_at of its own"
            raise BadInput(f"This policy has {lacks}, so value cannot be among its outputs.")
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.carry_size = model.critic_carry_size

    def forward(
        self, obs: Mapping[str, Tensor], features: Tensor, action: Tensor, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values and the critic's next carry, from normalised `obs`."""
        model, actions = self.model, self.model.architecture.actions
        if isinstance(model, ActorCritic):
            body = model.critic.body
            is_shared = model.architecture.network.shared
            own = body(obs, features) if is_shared else body.step(obs, carry)[0]
            values = model.critic(own)[:, 0]
        elif isinstance(model, ActorQ):
            unit = None
            if isinstance(actions, BoxActions):
                unit = cast(BoxHead, model.actor.head).bounds.inverse(action)
            seen = _OneStep(obs, model.critic, carry) if self.carry_size else obs
            values = model.critic.values(model.critic(seen, unit)).mean(0)
        else:
            values = cast(Greedy, model.actor.choose(features, obs)).values
        if isinstance(actions, DiscreteActions) and not isinstance(model, ActorCritic):
            values = pick(values, action - actions.start)
        unit_of_task = of_task(model.reward_scale.unit, obs.get(TASK))
        return values * unit_of_task, model.advance_critic(obs, carry) if self.carry_size else carry


class _OneStep(Remembered):
    """One step for the critics' memories, without the loop over time that training needs."""

    def __init__(self, obs: Mapping[str, Tensor], critic: nn.Module, carry: Tensor) -> None:
        dict.__init__(self, obs)
        memories = [x.memory for x in critic.modules() if isinstance(x, Body) and x.memory]
        self.runs = obs
        self._carries = dict(zip(memories, carry.chunk(len(memories), 1), strict=True))

    def carries_of(self, memory: Memory, codes: Tensor) -> Tensor:
        return memory.cell(self._carries[memory], memory.gates(codes))
