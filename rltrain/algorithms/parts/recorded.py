"""The run's `data` as a source of batches: alone, or mixed with a replay."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rltrain.algorithms.interface import AlgorithmOptions, OffPolicyOptions, Setup
from rltrain.algorithms.parts.batches import Batches, storage_device
from rltrain.algorithms.parts.experience import Experience
from rltrain.algorithms.parts.imitation import samples_of
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.datasets.steps import RecordedSteps, bytes_needed
from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.state import StateGroup

_MOST_OF_A_GPU = 0.5  # a replay and the update need the rest
_LANE_STEPS = 10_000  # rewards are counted in lanes of this length, side by side


def open_steps(
    options: AlgorithmOptions, setup: Setup, model: Model, device: torch.device
) -> RecordedSteps:
    """The run's data on `device`. It is counted in the model's normaliser, if that is new."""
    if (data := setup.data) is None:
        raise BadInput(f"{options.name} learns from recorded episodes. Name them with data=.")
    samples = samples_of(data.actions, setup.actions, model.architecture.head)
    steps = RecordedSteps(data, setup.observations, samples, device)
    setup.describe("data", f"{data}; {format_bytes(bytes_needed(data))} on {device}")
    if options.normalize_obs and not setup.init_from:  # else the policy would change at once
        for obs in steps.in_chunks():
            model.actor.normalizer.update({key: x.to(setup.device) for key, x in obs.items()})
    return steps


class _UniformSteps:
    """A sampler for which every recorded step is equally likely."""

    def __init__(self, steps: RecordedSteps, options: OffPolicyOptions, draws: Draws) -> None:
        self._steps, self._n_step = steps, options.n_step
        self._draws = draws.integers(options.batch_size)
        self._gamma = steps.rewards.new_full((), options.gamma)
        self.state_dict, self.load_state_dict = steps.state_dict, steps.load_state_dict

    def sample(self) -> Batch:
        return self._steps.transitions(self._draws % self._steps.count, self._gamma, self._n_step)


class Recorded(Batches):
    """Batches from the run's `data` alone. Each step of a round stands for one update."""

    def __init__(self, options: OffPolicyOptions, setup: Setup, model: Model) -> None:
        if options.offline and options.sampler:
            raise BadInput(
                f"algo.sampler needs a replay, which {options.name} lacks. Leave it out."
            )
        needed = bytes_needed(setup.data) if setup.data else 0
        device = storage_device(options, setup, needed, _MOST_OF_A_GPU)
        steps = open_steps(options, setup, model, device)
        _count_rewards(steps, options, setup, model)
        super().__init__(
            options, setup, model, lambda draws: _UniformSteps(steps, options, draws), device
        )

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Yield the number of each update of an offline round."""
        return self.take(len(rollout.reward))


class Mixed(StateGroup):
    """Batches whose last `algo.data_share` comes from the run's `data`, and the rest from a replay.

    The replay's sampler and goals apply to its own rows. Those of the data are drawn uniformly.
    """

    def __init__(self, options: OffPolicyOptions, setup: Setup, model: Model) -> None:
        if setup.network.memory:
            raise BadInput(
                f"{options.name} cannot mix data into the batches of a network with memory. "
                "Use env.frame_stack, or clone the data with algo=bc and start from that run."
            )
        if options.limit():
            raise BadInput("Data holds no costs. Leave out data= or algo.cost_limit.")
        recorded = round(options.data_share * options.batch_size)
        if not 0 < recorded < options.batch_size:
            raise BadInput(
                f"algo.data_share={options.data_share:g} gives the data {recorded} of a batch's "
                f"{options.batch_size} rows, but the data and the replay each need one. For one "
                "of them alone, leave out data=, or use algo=iql."
            )
        self._online_rows = options.batch_size - recorded
        own_seeds = replace(setup, seeds=Seeds(*setup.seeds.integers(1, "data")))
        self.recorded = Recorded(_with_batch_size(options, recorded), own_seeds, model)
        self.online = Experience(_with_batch_size(options, self._online_rows), setup, model)
        self.draws = self.online.draws
        super().__init__(recorded=self.recorded, online=self.online)

    @property
    def steps(self) -> int:
        return self.online.steps

    def add(self, rollout: Rollout) -> Iterator[int]:
        return (number for number in self.online.add(rollout) for _ in self.recorded.take(1))

    def take(self, count: int) -> Iterator[int]:
        return (number for number in self.online.take(count) for _ in self.recorded.take(1))

    def batch(self) -> Batch:
        """The current update's batch, normalised. A replay's further columns are 0 for the data."""
        online, recorded = self.online.batch(), self.recorded.batch()
        ones = torch.ones_like(recorded.reward)
        weight = None if online.weight is None else online.weight.mean() * ones
        zeros = {key: x.new_zeros(len(ones), *x.shape[1:]) for key, x in online.columns.items()}
        alike = replace(recorded, weight=weight, columns=zeros)
        return online.map(lambda *rows: torch.cat(rows), alike)

    def report(self, batch: Batch, losses: Tensor) -> None:
        """Pass the losses of the replay's rows on to its sampler."""
        own = slice(self._online_rows)
        self.online.report(batch.map(lambda rows: rows[own]), losses[..., own])


def _with_batch_size(options: OffPolicyOptions, size: int) -> OffPolicyOptions:
    return options.model_copy(update={"batch_size": size})


def _count_rewards(
    steps: RecordedSteps, options: OffPolicyOptions, setup: Setup, model: Model
) -> None:
    """Fit the model's scale of rewards to the data, as if a few envs had played it."""
    lanes = math.ceil(steps.count / _LANE_STEPS)

    def in_lanes(values: Tensor) -> Tensor:
        return pad(values, (0, -steps.count % lanes)).view(lanes, -1).T.to(setup.device)

    reward, terminated = in_lanes(steps.rewards), in_lanes(steps.terminates)
    unread = torch.zeros_like(reward)
    rollout = Rollout(
        *({}, {}, unread, unread, reward, unread, terminated),
        truncated=in_lanes(steps.left == 1) & ~terminated,
        episode_start=in_lanes(steps.age == 0),
        present=in_lanes(torch.ones_like(steps.terminates)),
    )
    Rewards(options, replace(setup, num_envs=lanes), model).update(rollout)
