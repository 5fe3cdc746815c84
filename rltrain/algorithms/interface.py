"""What an algorithm is given, and what it has to offer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.algorithms.parts.exploration import PinkSampling, Sampling
from rltrain.compile.compiler import Compiler
from rltrain.config.options import (
    Count,
    Natural,
    Needs,
    Options,
    Positive,
    Share,
    Switch,
    Unused,
    described,
    find_unused,
)
from rltrain.data.batch import Batch
from rltrain.data.episodes import Constraint
from rltrain.data.hindsight import GoalOptions
from rltrain.data.prioritized import PriorityOptions
from rltrain.data.rollout import Rollout
from rltrain.datasets.contents import DataSet
from rltrain.envs.spec import Call, EnvOptions
from rltrain.errors import BadInput, Notify
from rltrain.maths.schedules import Scheduled, delayed
from rltrain.networks.actor import Architecture
from rltrain.networks.critics import EnsembleOptions
from rltrain.networks.encoders import is_convolved
from rltrain.networks.extractors import check_encoder_keys
from rltrain.networks.heads import Head, HeadOptions
from rltrain.networks.layers import use_bf16
from rltrain.networks.model import Model
from rltrain.networks.normalizers import NormalizerOptions
from rltrain.networks.options import NetworkOptions
from rltrain.networks.sets import is_attended
from rltrain.policy.files import describe, take_weights
from rltrain.runtime import ranks
from rltrain.runtime.draws import Draws
from rltrain.runtime.optimizer import AdamOptions
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.state import Stateful
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.agents import Roster
from rltrain.spaces.nesting import boxes_in
from rltrain.spaces.observations import Observations

ModuleT = TypeVar("ModuleT", bound=nn.Module)
ModelT = TypeVar("ModelT", bound=Model)

_FOR_ACTING = Unused(
    "{name} learns from the data alone, and steps counts its updates", lambda algo: algo.offline
)
FOR_BOXES = Unused("the actions are discrete", for_actions=lambda actions: not boxes_in(actions))
Augment = Annotated[bool | Count, described("true, false or a number of pixels")]


class CuriosityWeight(Options):
    weight: Scheduled


CuriositySetting = Annotated[
    bool | Scheduled | Call | CuriosityWeight,
    described("true, false, a weight, or {_target_: NAME, ...}"),
]


class AlgorithmOptions(Options):
    """The keys of the `algo` section that every algorithm has."""

    # What the saved networks and normalisers were built or scaled by; a resume cannot change it.
    fixed_keys: ClassVar[tuple[str, ...]] = (
        *("name", "_target_", "normalize_obs", "obs_normalizer"),
        *("normalize_reward", "reward_scale", "overlap"),
    )
    handles_memory: ClassVar[bool] = False
    has_critic: ClassVar[bool] = True  # apart from its actor, so it may see more than that does
    offline: ClassVar[bool] = False  # it learns from `data` alone, and `steps` counts its updates
    needs_teacher: ClassVar[bool] = False

    name: str
    target: Annotated[str, Field(alias="_target_")]
    lr: Scheduled
    critic_lr: Scheduled | None
    gamma: Share
    batch_size: Count
    rollout_steps: Count
    normalize_obs: bool
    obs_normalizer: Annotated[NormalizerOptions, Needs("normalize_obs")]
    normalize_reward: Switch
    reward_clip: Annotated[Positive | None, Needs("normalize_reward")]
    reward_scale: Positive
    optimizer: AdamOptions
    overlap: Annotated[bool, _FOR_ACTING]
    actor_wait: Natural

    def with_waiting_actor(self, steps: int) -> Self:
        """The options that a run of `steps` is built with: `actor_wait` has become part of `lr`."""
        if not self.actor_wait:
            return self
        lr = delayed(self.lr, self.actor_wait / steps)
        return self.model_copy(update=self.rates() | {"lr": lr})

    def rates(self) -> dict[str, Scheduled]:
        """The learning rates `lr` and `critic_lr`, for `Hyperparameters`."""
        return {"lr": self.lr, "critic_lr": self.lr if self.critic_lr is None else self.critic_lr}

    def limit(self) -> Constraint | None:
        """The cost limit that the algorithm keeps to. Evaluation and `best.pt` heed it."""
        return None

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        return find_unused(self, actions, "algo.")

    def check_data(self, data: DataSet) -> None:
        """Raise `BadInput` for data that would mislead it. `check_data=false` skips this."""


class OffPolicyOptions(AlgorithmOptions):
    """The keys of the replay, its sampler and the pace of updates. Offline algorithms have them."""

    fixed_keys = (
        *AlgorithmOptions.fixed_keys,
        *("buffer_size", "sampler._target_", "prioritized", "hindsight", "curiosity"),
    )

    buffer_size: Annotated[Count, _FOR_ACTING]
    buffer_on: Literal["auto", "device", "host"]
    warmup_steps: Annotated[Natural, _FOR_ACTING]
    updates_per_step: Annotated[Positive, _FOR_ACTING]
    n_step: Count
    tau: Share
    sampler: Call | None
    prioritized: bool
    priorities: Annotated[PriorityOptions, Needs("prioritized")]
    hindsight: bool
    goals: Annotated[GoalOptions, Needs("hindsight")]
    context_length: Count | None
    burn_in: Natural
    data_share: Annotated[Share, _FOR_ACTING]
    augment: Augment
    curiosity: CuriositySetting


class BatchSource(Stateful, Protocol):
    """All that an off-policy learner knows about its data. `Batches` and `Experience` are two."""

    draws: Draws  # filled anew for each update; the learner takes its own noise from it too

    @property
    def steps(self) -> int:
        """The steps counted so far."""

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Take in a round, and yield the number of each update that it makes due."""

    def take(self, count: int) -> Iterator[int]:
        """Yield the numbers of `count` updates, without any env."""

    def batch(self) -> Batch:
        """The current update's batch, normalised. Runs compiled."""

    def report(self, batch: Batch, losses: Tensor) -> None:
        """Take the critics' unweighted losses on that batch. Runs compiled."""


@dataclass(frozen=True)
class Setup:
    """What a run gives its algorithm: the spaces, the device, seeds and the compiler."""

    observations: Observations
    actions: Actions
    num_envs: int
    steps: int
    network: NetworkOptions
    device: torch.device  # the training device
    bf16: bool
    seeds: Seeds
    compiler: Compiler
    notify: Notify
    describe: Callable[[str, str], None]  # adds a row to the start banner
    init_from: Path | None = None
    data: DataSet | None = None  # the episodes that the key `data` names
    teacher: str | None = None  # a controller, a run or a policy file
    absent_rows: bool = False  # rollouts have `present`
    # Makes an off-policy learner's source of batches from its options. None: a replay.
    source: Callable[[Any, "Setup", Model], BatchSource] | None = None
    env: EnvOptions | None = None  # the `env` section, for a part that needs an env of its own
    agents: Roster | None = None  # of a PettingZoo env, whose `num_envs` counts agents
    rows_per_step: int = 1  # of a rollout, for each step that `steps` counts

    def architecture(
        self,
        options: AlgorithmOptions,
        head: HeadOptions,
        ensemble: EnsembleOptions | None = None,
        may_share: bool = False,
    ) -> Architecture:
        """The plain data from which this run's model is built.

        With `may_share`, `network.shared=auto` lets actor and critic share a CNN.
        """
        network, parts = self.network, self.observations.parts
        check_encoder_keys(parts, network)
        if network.encoder == "cnn" and not any(is_convolved(p, network) for p in parts.values()):
            raise BadInput(
                f"network=cnn needs an image or a grid, but the observations are "
                f"{self.observations}. Use network=auto."
            )
        shares_cnn = ensemble and network.shared is True  # which takes frames as channels
        own = (part for part in parts.values() if not (shares_cnn and is_convolved(part, network)))
        if network.encoder == "attention" and not any(map(is_attended, own)):
            raise BadInput(
                f"network=attention needs a Sequence, env.sets or env.frame_stack, but the "
                f"observations are {self.observations}. Use network=auto."
                + " For a stack of images, add network.shared=false."
                * bool(shares_cnn)
            )
        if network.shared == "auto":
            has_cnn = any(is_convolved(p, network) and not p.privileged for p in parts.values())
            own_input = network.critic_reads == "privileged" or network.critic_body is not None
            network = network.model_copy(update={"shared": may_share and has_cnn and not own_input})
        if ensemble and network.shared and network.critic_hidden is None:  # they share no MLP
            network = network.model_copy(update={"critic_hidden": network.hidden})
        normalizer = options.obs_normalizer
        if normalizer.images == "auto" and network.user_modules():  # which expect 0 to 1
            normalizer = normalizer.model_copy(update={"images": False})
        return Architecture(
            observations=self.observations,
            actions=self.actions,
            network=network,
            normalizer=normalizer if options.normalize_obs else None,
            head=head,
            ensemble=ensemble,
            values_cost=options.limit() is not None,
            agents=self.agents,
        )

    def steps_in(self, rows: int) -> int:
        """The run's steps that so many rows of a rollout stand for, on all ranks together."""
        return rows // self.rows_per_step * ranks.count()

    def sampling(self, head: Head, pink: bool, warmup_steps: int = 0) -> Sampling:
        """The exploration of a policy that samples, with the noise of `algo.pink_noise`."""
        if pink and not isinstance(self.actions, BoxActions):
            raise BadInput(f"algo.pink_noise needs continuous actions, not {self.actions}.")
        return (PinkSampling if pink else Sampling)(head, self.num_envs, self.seeds, warmup_steps)

    def start(self, model: ModelT) -> ModelT:
        """Give a new model the weights of any `init_from`, and place it."""
        describe(model)  # refuses now what could not be saved later
        model.actor.check_head()
        if self.init_from:
            take_weights(model, self.init_from)
        return self.place(model)

    def place(self, module: ModuleT) -> ModuleT:
        """Move `module` to the training device, at the run's precision."""
        use_bf16(module, self.bf16)
        if self.device.type == "mps":  # it has no float64, which normalisers use elsewhere
            module.float()
        return module.to(self.device)


class Algorithm(Protocol):
    """What the training loop needs of an algorithm."""

    options_type: ClassVar[type[AlgorithmOptions]]

    @property
    def model(self) -> Model:
        """Its actor collects, and it is what a policy file holds."""

    @property
    def exploration(self) -> Sampling:
        """The collector uses and saves it."""

    @property
    def state(self) -> Stateful:
        """Everything that `update` changes."""

    def __init__(self, options: Any, setup: Setup) -> None:
        """Build the networks, and add each compiled function to `setup.compiler`."""

    def update(self, rollout: Rollout, progress: float) -> None:
        """Learn from one round. `progress` is the share of the run done before it."""

    def take_metrics(self) -> dict[str, float]:
        """The metrics since the last call. Calling it must not change what is learned."""
