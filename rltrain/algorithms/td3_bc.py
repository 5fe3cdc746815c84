"""TD3+BC (Fujimoto and Gu, 2021): TD3 on recorded data, with its actor kept near that data."""

from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.exploration import NoiseOptions
from rltrain.algorithms.parts.imitation import samples_of
from rltrain.algorithms.td3 import TD3, TD3Options
from rltrain.config.options import NonNegative, Unused
from rltrain.data.batch import Batch
from rltrain.datasets.contents import DataSet
from rltrain.datasets.steps import RecordedSteps
from rltrain.errors import BadInput
from rltrain.maths.losses import squared_error
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam, AdamOptions, flat_gradients
from rltrain.runtime.transfer import HOST
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import Observations, Part

_REACH = 2  # how many of the data's spreads the critics may move an action
_ROWS, _COLUMNS = 8192, 512  # the most that are looked at, the columns of each part
_UPDATES, _BATCH, _WIDTH, _RATE = 1500, 128, 64, 1e-2
_ADAM = AdamOptions(epsilon=1e-8, beta1=0.9, beta2=0.999, weight_decay=0, max_grad_norm=None)
_OWN_ERROR = 0.02  # about what the fit leaves of a deterministic controller


class TD3BCOptions(TD3Options):
    offline = True

    noise: Annotated[NoiseOptions, Unused("{name} never explores", only=("kind", "min_std"))]
    q_weight: NonNegative

    def check_data(self, data: DataSet) -> None:
        """Refuse data whose rewards rank no action above another."""
        if not data.rewards_vary():
            raise BadInput(
                f"data={data.name}: its rewards never vary between episodes, so {self.name} would "
                "follow its critics' noise away from the data. To imitate the data, use algo=bc."
            )


class TD3BC(TD3):
    """Its actor climbs the critics' values, scaled to a size of `q_weight`, and imitates.

    Critics learn which action is better only where the data tries several. Beyond that their slope
    is noise, so it moves the actor only about as far as the data's actions differ in like states.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = TD3BCOptions

    def __init__(self, options: TD3BCOptions, setup: Setup) -> None:
        self._q_weight = options.q_weight
        super().__init__(options, setup)
        assert setup.data
        horizon = 1 / max(1 - options.gamma, 1 / len(setup.data.rewards))
        largest_return = float(np.abs(setup.data.rewards).max()) * horizon
        self._largest_value = largest_return / self.model.reward_scale.unit.min()
        spread = action_spread(setup.data, setup.observations, setup.actions)
        setup.describe("spread", f"the data's actions differ by {spread.max():.2g} in like states")
        # The slope of the mean squared distance, at that reach.
        self._steepest = (2 * _REACH * spread / len(spread)).to(setup.device)

    def actor_losses(self, batch: Batch, action: Tensor) -> Tensor:
        probe = action.detach().requires_grad_()
        values = self.critics.score(batch.obs, probe)
        size = batch.mean(values.detach().abs()).clamp(min=1e-8)
        # Values that the data's rewards could not add up to are noise, and count for less.
        trust = (self._largest_value / size).clamp(max=1)
        distances = squared_error(action, batch.sample).mean(-1)
        self.metrics.add(imitation_loss=batch.mean(distances))
        gains = self._q_weight * values / size * trust
        (slope,) = torch.autograd.grad(gains.sum(), probe)
        slope = slope.clamp(-self._steepest, self._steepest)
        return distances - gains.detach() - (slope * (action - action.detach())).sum(-1)


def action_spread(data: DataSet, observations: Observations, actions: Actions) -> Tensor:
    """For each action, the distance in [-1, 1] within which nine in ten lie of their state's usual.

    It depends on the data alone, so every rank and every resume finds the same.
    """
    samples = samples_of(data.actions, actions, HeadOptions(kind="deterministic")).float()
    steps = RecordedSteps(data, observations, samples, HOST)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        rows = torch.randperm(steps.count)[:_ROWS]
        chunks = [
            torch.cat([_columns(observations.parts[key], x) for key, x in obs.items()], 1)
            for obs in steps.in_chunks(rows)
        ]
        errors = _errors_of_a_fit(torch.cat(chunks), samples[rows])
    return (errors.quantile(0.9, dim=0) - _OWN_ERROR).clamp(min=0)


def _columns(part: Part, values: Tensor) -> Tensor:
    if part.kind == "discrete":
        choices = values.long().reshape(len(values), -1, len(part.start)) - torch.tensor(part.start)
        values = nn.functional.one_hot(choices, max(part.choices))
    values = values.reshape(len(values), -1)
    return values[:, :: 1 + (values.shape[1] - 1) // _COLUMNS].float()


def _errors_of_a_fit(inputs: Tensor, targets: Tensor) -> Tensor:
    """By absolute error, which follows a controller's jumps more closely than squared error."""
    inputs = (inputs - inputs.mean(0)) / inputs.std(0, correction=0).clamp(min=1e-8)
    sizes = inputs.shape[1], _WIDTH, _WIDTH, targets.shape[1]
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    network = nn.Sequential(*layers[:-1])
    optimizer = Adam(network.parameters(), _ADAM)
    for rate in torch.linspace(_RATE, 0, min(100 + len(inputs), _UPDATES)):
        rows = torch.randint(len(inputs), [_BATCH])
        loss = (network(inputs[rows]) - targets[rows]).abs().mean()
        (gradient,) = flat_gradients(loss, optimizer)
        optimizer.step(gradient, rate)
    return (network(inputs).detach().clamp(-1, 1) - targets).abs()
