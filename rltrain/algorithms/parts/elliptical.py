"""E3B (Henaff et al., 2022): a bonus for an observation that is unlike those of its episode."""

import torch
from torch import Tensor, nn

from rltrain.algorithms.interface import Setup
from rltrain.compile.recording import each
from rltrain.data.rollout import Rollout
from rltrain.maths.losses import weighted_mean
from rltrain.networks.body import Body
from rltrain.networks.heads import BoxHead, HeadOptions, make_head
from rltrain.networks.layers import MLP, linear
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.runtime.optimizer import Adam, AdamOptions, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.spaces.observations import Observations, Part

_HIDDEN, _FEATURES, _RIDGE = 128, 64, 0.1
_BATCH, _RATE = 256, 1e-3
_SMALL_IMAGE = 2_000  # numbers; such a grid needs no CNN
_LARGEST_SAMPLE = 3.0  # before a tanh, where more changes no action
_ADAM = AdamOptions(epsilon=1e-8, beta1=0.9, beta2=0.999, weight_decay=0, max_grad_norm=None)
_NORMALIZER = NormalizerOptions(center=True, images=True, clip=5.0, ema_rate=0, freeze_after=None)


class _Features(nn.Module):
    """Learns features by guessing the action between two observations.

    So they show what the agent can change, and not the noise around it.
    """

    def __init__(self, observations: Observations, setup: Setup) -> None:
        super().__init__()
        plain: dict[str, object] = {
            "encoder": "auto",
            "encoders": {},
            "memory": None,
            "activation": "relu",
        }
        network = setup.network.model_copy(update=plain | {"orthogonal": True, "layer_norm": False})
        self.normalizer = ObservationNormalizer(observations, _NORMALIZER)
        self.body = Body(
            {k: _flat_if_small(x) for k, x in observations.parts.items()}, [_HIDDEN], network
        )
        self.output = linear(_HIDDEN, _FEATURES, 1.0, network)
        self.guess = MLP(2 * _FEATURES, [_FEATURES], network)
        self.head = make_head(_FEATURES, setup.actions, network, HeadOptions(kind="gaussian"))

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """Each row has the length of the root of its size."""
        return nn.functional.layer_norm(self.output(self.body(self.normalizer(obs))), [_FEATURES])

    def losses(self, before: Tensor, after: Tensor, sample: Tensor) -> Tensor:
        if isinstance(self.head, BoxHead):
            sample = sample.clamp(-_LARGEST_SAMPLE, _LARGEST_SAMPLE)
        return -self.head(self.guess(torch.cat([before, after], 1))).log_prob(sample)


class EllipticalBonus(StateGroup):
    """The bonus is `f' C⁻¹ f` for the features `f`. `C` sums `f f'` over the episode so far.

    With one-hot features, that is about 1 over the count of visits. A round is taken in spans of
    a few steps, each of which is scored and then learned from.
    """

    def __init__(self, setup: Setup, rollout_steps: int) -> None:
        own = setup.observations.for_actor().own_parts().items()
        observations = Observations(parts={key: part for key, part in own if part.kind != "mask"})
        self.features = setup.place(_Features(observations, setup))
        self._optimizer, envs = Adam(self.features.parameters(), _ADAM), setup.num_envs
        spans = range(1, max(_BATCH // envs, 1) + 1)
        self._span = span = max(steps for steps in spans if rollout_steps % steps == 0)
        # The place of an item in its set says nothing, so there the features stay random.
        self._learns = not setup.observations.chosen()
        shape, dtype = self.features.head.layout
        with setup.device:
            self._rate = torch.tensor(_RATE * min(span * envs / _BATCH, 1) ** 0.5)
            self._obs = {  # before and after each step
                key: torch.zeros(2, span, envs, *shape, dtype=dtype)
                for key, (shape, dtype) in observations.layouts().items()
            }
            self._sample = torch.zeros(span, envs, *shape, dtype=dtype)
            self._starts = torch.zeros(span, envs, dtype=torch.bool)
            self._weights, self._bonus = torch.ones(span, envs), torch.zeros(span, envs)
            self._fresh = torch.eye(_FEATURES) / _RIDGE
            self.inverses = self._fresh.repeat(envs, 1, 1)
        episodes = nn.Module()
        episodes.register_buffer("inverses", self.inverses)
        super().__init__(features=self.features, optimizer=self._optimizer, episodes=episodes)
        self._run = setup.compiler.add(self.take_in_span)

    def __call__(self, rollout: Rollout) -> Tensor:
        self.features.normalizer.update(rollout.next_obs, rollout.present)
        bonus = torch.empty_like(rollout.reward)
        for first in range(0, len(bonus), self._span):
            steps = slice(first, first + self._span)
            for key, (before, after) in self._obs.items():
                before.copy_(rollout.obs[key][steps])
                after.copy_(rollout.next_obs[key][steps])
            self._sample.copy_(rollout.sample[steps])
            self._starts.copy_(rollout.episode_start[steps])
            if rollout.present is not None:
                self._weights.copy_(rollout.present[steps])
            self._run()
            bonus[steps] = self._bonus
        return bonus

    def take_in_span(self) -> None:
        """Runs compiled."""
        before, after = self.features({k: x.flatten(0, 2) for k, x in self._obs.items()}).chunk(2)
        units = after.detach().view(*self._bonus.shape, -1) / _FEATURES**0.5
        each(self._score_step, self._bonus, units, self._starts)
        if self._learns:
            losses = self.features.losses(before, after, self._sample.flatten(0, 1))
            (gradient,) = flat_gradients(
                weighted_mean(losses, self._weights.flatten()), self._optimizer
            )
            self._optimizer.step(gradient, self._rate)

    def _score_step(self, bonus: Tensor, features: Tensor, starts: Tensor) -> None:
        """Each inverse follows by Sherman and Morrison's formula."""
        inverses = torch.where(starts[:, None, None], self._fresh, self.inverses)
        solved = (inverses * features[:, None]).sum(-1)
        bonus.copy_((solved * features).sum(-1).clamp(min=0))
        self.inverses.copy_(
            inverses - solved[:, None] * solved[..., None] / (1 + bonus[:, None, None])
        )


def _flat_if_small(part: Part) -> Part:
    is_small = part.kind == "image" and torch.Size(part.shape).numel() <= _SMALL_IMAGE
    return part.model_copy(update={"kind": "box"}) if is_small else part
