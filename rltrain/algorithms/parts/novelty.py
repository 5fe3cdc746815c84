"""NovelD (Zhang et al., 2021): a bonus for a step from the familiar into the unfamiliar."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rltrain.algorithms.interface import Setup
from rltrain.compile.recording import each
from rltrain.data.rollout import Rollout
from rltrain.maths.losses import weighted_mean
from rltrain.networks.body import Body
from rltrain.networks.layers import linear
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.networks.options import NetworkOptions
from rltrain.runtime.optimizer import Adam, AdamOptions, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.spaces.observations import Observations, Part

_HIDDEN, _OUTPUTS = 128, 32
_BATCH, _RATE = 256, 1e-3
_SHARE_OF_BEFORE = 0.5
_SMALL_IMAGE = 2_000  # numbers; such a grid needs no CNN
_REMEMBERED, _ROUNDING = 1_024, 1e-5  # observations of an episode; of a code's length
_ADAM = AdamOptions(epsilon=1e-8, beta1=0.9, beta2=0.999, weight_decay=0, max_grad_norm=None)
_NORMALIZER = NormalizerOptions(center=True, images=True, clip=5.0, ema_rate=0, freeze_after=None)
_PLAIN: Mapping[str, object] = {
    **{"encoder": "auto", "encoders": {}, "memory": None},
    **{"activation": "relu", "orthogonal": True, "layer_norm": False},
}


class Novelty(nn.Module):
    """RND (Burda et al., 2019): a predictor's error on the outputs of a fixed, random network."""

    def __init__(self, observations: Observations, network: NetworkOptions) -> None:
        super().__init__()
        parts = _with_flat_images(observations.parts, _SMALL_IMAGE)
        self.normalizer = ObservationNormalizer(observations, _NORMALIZER)
        self.target, self.predictor = (
            nn.Sequential(Body(parts, hidden, network), linear(_HIDDEN, _OUTPUTS, 1.0, network))
            for hidden in ([_HIDDEN], [_HIDDEN, _HIDDEN])
        )
        self.target.requires_grad_(False)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        """The mean squared error for each raw observation."""
        seen = self.normalizer(obs)
        return (self.predictor(seen) - self.target(seen)).square().mean(-1)


class Visits(nn.Module):
    """Knows each env's latest observations of its episode, by two random sums of their numbers."""

    sums: Tensor
    counts: Tensor

    def __init__(self, observations: Observations, network: NetworkOptions, envs: int) -> None:
        super().__init__()
        self.scaler = ObservationNormalizer(observations, None)
        self.body = Body(_with_flat_images(observations.parts, torch.inf), [], network)
        self.weights = nn.Parameter(torch.randn(self.body.size, 2))
        self.requires_grad_(False)
        self.register_buffer("sums", torch.zeros(2, envs, _REMEMBERED))
        self.register_buffer("counts", torch.zeros(envs, dtype=torch.int64))

    def mark_firsts(self, firsts: Tensor, obs: Mapping[str, Tensor], starts: Tensor) -> None:
        """Set `firsts`, `[T, N]`, where the flat rows of `obs` are new to their episode."""
        codes = self.body(self.scaler(obs)).unflatten(0, firsts.shape)
        rounding = _ROUNDING * codes.square().sum(-1).sqrt()
        each(self._visit, firsts, (codes @ self.weights).mT, rounding, starts)

    def _visit(self, firsts: Tensor, sums: Tensor, rounding: Tensor, starts: Tensor) -> None:
        counts, slots = self.counts * ~starts, torch.arange(_REMEMBERED, device=sums.device)
        is_same = (self.sums - sums[..., None]).abs().amax(0) <= rounding[:, None]
        firsts.copy_(~(is_same & (slots < counts[:, None])).any(-1))
        is_next = slots == (counts % _REMEMBERED)[:, None]
        self.sums.copy_(torch.where(is_next, sums[..., None], self.sums))
        self.counts.copy_(counts + firsts)


class NovelD(StateGroup):
    """Pays the novelty after a step, less half of that before it, once in an episode.

    Its compiled functions take a span of a few steps of every env. A round is scored span by span,
    and only then learned from.
    """

    def __init__(self, setup: Setup, rollout_steps: int) -> None:
        own = setup.observations.for_actor().own_parts().items()
        observations = Observations(parts={key: part for key, part in own if part.kind != "mask"})
        network, envs = setup.network.model_copy(update=_PLAIN), setup.num_envs
        self.novelty = setup.place(Novelty(observations, network))
        self.visits = Visits(observations, network, envs).to(setup.device)  # never in bfloat16
        self._optimizer = Adam(self.novelty.parameters(), _ADAM)
        super().__init__(novelty=self.novelty, visits=self.visits, optimizer=self._optimizer)
        span = max(x for x in range(1, max(_BATCH // envs, 1) + 1) if rollout_steps % x == 0)
        with setup.device:
            self._rate = torch.tensor(_RATE * min(span * envs / _BATCH, 1) ** 0.5)
            self._obs = {  # before and after each step
                key: torch.zeros(2, span, envs, *shape, dtype=dtype)
                for key, (shape, dtype) in observations.layouts().items()
            }
            self._starts, self._firsts = (
                torch.zeros(span, envs, dtype=torch.bool) for _ in range(2)
            )
            self._weights, self._bonus = torch.ones(span, envs), torch.zeros(span, envs)
        self._run_score = setup.compiler.add(self.score_span)
        self._run_learn = setup.compiler.add(self.learn_from_span)

    def __call__(self, rollout: Rollout) -> Tensor:
        self.novelty.normalizer.update(rollout.next_obs, rollout.present)
        bonus, span = torch.empty_like(rollout.reward), len(self._bonus)
        spans = len(bonus) // span
        for steps in (slice(number * span, (number + 1) * span) for number in range(spans)):
            for key, rows in self._obs.items():
                rows[0], rows[1] = rollout.obs[key][steps], rollout.next_obs[key][steps]
            self._starts.copy_(rollout.episode_start[steps])
            self._run_score()
            bonus[steps] = self._bonus
        for first in range(spans):  # each batch is spread over the round
            for key, rows in self._obs.items():
                rows[1] = rollout.next_obs[key][first::spans]
            if rollout.present is not None:
                self._weights.copy_(rollout.present[first::spans])
            self._run_learn()
        return bonus

    @torch.no_grad()
    def score_span(self) -> None:
        """Runs compiled."""
        both = {key: rows.flatten(0, 2) for key, rows in self._obs.items()}
        before, after = self.novelty(both).sqrt().view(2, *self._bonus.shape)
        self.visits.mark_firsts(self._firsts, self._after(), self._starts)
        self._bonus.copy_((after - _SHARE_OF_BEFORE * before).clamp(min=0) * self._firsts)

    def learn_from_span(self) -> None:
        """Runs compiled."""
        loss = weighted_mean(self.novelty(self._after()), self._weights.flatten())
        (gradient,) = flat_gradients(loss, self._optimizer)
        self._optimizer.step(gradient, self._rate)

    def _after(self) -> dict[str, Tensor]:
        return {key: rows[1].flatten(0, 1) for key, rows in self._obs.items()}


def _with_flat_images(parts: Mapping[str, Part], most: float) -> dict[str, Part]:
    """`parts`, for a body that flattens each image of at `most` so many numbers."""
    small = (
        k for k, x in parts.items() if x.kind == "image" and torch.Size(x.shape).numel() <= most
    )
    return {**parts, **{key: parts[key].model_copy(update={"kind": "box"}) for key in small}}
