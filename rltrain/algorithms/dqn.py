"""Deep Q-learning (Mnih et al., 2015) with double Q (van Hasselt et al., 2016).

Rainbow is a config of it.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, OffPolicyOptions, Setup
from rltrain.algorithms.parts.experience import open_source
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.compile.tape import later
from rltrain.config.options import Count, NonNegative, Unused
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.maths.distributions import Greedy
from rltrain.maths.losses import ERRORS
from rltrain.maths.schedules import Scheduled, passes_multiple, value_at
from rltrain.networks.actor import Actor
from rltrain.networks.heads import GreedyHead, HeadOptions, is_bounded_box
from rltrain.networks.model import Model
from rltrain.networks.value_head import NoisyGreedy, ValueHead, ValueHeadOptions
from rltrain.runtime.optimizer import Adam, Target, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import DiscreteActions


class DQNOptions(OffPolicyOptions):
    fixed_keys = (*OffPolicyOptions.fixed_keys, "head")
    handles_memory, has_critic = True, False

    critic_lr: Annotated[Scheduled | None, Unused("DQN has one network")]
    epsilon: Scheduled
    target_every: Count
    double_q: bool
    loss: Annotated[
        Literal["squared", "huber"],
        Unused(
            "atoms and quantiles have losses of their own",
            lambda algo: algo.head.atoms or algo.head.quantiles,
        ),
    ]
    head: ValueHeadOptions
    cost_limit: NonNegative | None  # only to be refused with the reason


class EpsilonGreedy(Sampling):
    """Takes a random action with the chance `algo.epsilon`, and otherwise the best."""

    head: GreedyHead

    def __init__(self, head: GreedyHead, setup: Setup, options: DQNOptions) -> None:
        super().__init__(head, setup.num_envs, setup.seeds, options.warmup_steps)
        self._epsilon = options.epsilon

    def noise(self, episode_start: np.ndarray, progress: float) -> np.ndarray:
        """Noise that picks a random action with the chance that epsilon has at `progress`."""
        return self.head.draw_noise(self.generator, [self.envs], value_at(self._epsilon, progress))

    def follows_episodes(self) -> bool:
        """Its noise can be drawn ahead."""
        return False


class DQN:
    """Learns the value of each discrete action. Its one network is both actor and critic."""

    options_type: ClassVar[type[AlgorithmOptions]] = DQNOptions
    model_type: ClassVar[type[Model]] = Model
    plans_ahead = True  # `update` can be planned on a tape

    def __init__(self, options: DQNOptions, setup: Setup) -> None:
        _check(options, setup)
        self.options = options
        head = HeadOptions(kind="greedy", noise=value_at(options.epsilon, 1.0))
        values = None if options.head.is_plain() else options.head
        architecture = setup.architecture(options, head).model_copy(update={"value_head": values})
        self.model = setup.start(self.model_type(architecture))
        actor = self.model.actor
        if not isinstance(actor.head, GreedyHead):
            raise BadInput(f"{options.name}'s model needs a GreedyHead, or a subclass of it.")
        if values and not isinstance(actor.head, ValueHead):
            raise BadInput(f"{options.name}'s model has a head of its own. Leave algo.head out.")
        self.critic_head = actor.head.critic_head
        self.exploration = EpsilonGreedy(actor.head, setup, options)
        self.experience = open_source(options, setup, self.model)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
        self.target = Target(actor, self.optimizer)
        self.schedules = Hyperparameters(setup.device, lr=options.lr, epsilon=options.epsilon)
        self.metrics = Averages(setup.device, ["loss", "q", "grad_norm"])
        self.state = StateGroup(
            model=self.model,
            experience=self.experience,
            optimizer=self.optimizer,
            target=self.target,
            metrics=self.metrics,
        )
        self.noise = self.target_noise = None  # of a noisy head's weights: one draw for a batch
        if isinstance(actor.head, ValueHead) and (size := actor.head.weight_noise_size):
            self.noise, self.target_noise = self.experience.draws.normal(2, 1, size)
        self._run_learn = setup.compiler.add(self.learn)

    def update(self, rollout: Rollout, progress: float) -> None:
        """Hand a round to the source of batches, and run the updates that are then due."""
        self.run_updates(self.experience.add(rollout), progress)

    def run_updates(self, numbers: Iterable[int], progress: float) -> None:
        """Learn from one batch for each number that the source yields."""
        self.schedules.advance(progress)
        before = self.experience.steps
        for _ in numbers:
            self._run_learn()
        if passes_multiple(before, self.experience.steps, self.options.target_every):
            later(self.target.follow, self.options.tau)

    def learn(self) -> None:
        """Update the network from one batch. Runs compiled."""
        batch, online, head = self.experience.batch(), self.model.actor, self.critic_head
        with torch.no_grad():
            future = _greedy(self.target.module, batch.next_obs, self.target_noise)
            judge = _greedy(online, batch.next_obs, self.noise) if self.options.double_q else future
            best = judge.sample(torch.zeros_like(judge.values))  # among the allowed actions
            target = head.target(future.outputs_of(best)[None], None, batch.reward, batch.discount)
        outputs = _greedy(online, batch.obs, self.noise).outputs_of(batch.sample)[None]
        losses = head.loss(outputs, target, ERRORS[self.options.loss])
        loss = batch.mean(losses)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        self.experience.report(batch, losses)
        q = batch.mean(head.values(outputs))
        self.metrics.add(loss=loss, q=q, grad_norm=norm, **head.metrics(target))

    def take_metrics(self) -> dict[str, float]:
        return self.metrics.take() | self.schedules.current


def _greedy(actor: Actor, obs: Mapping[str, Tensor], noise: Tensor | None) -> Greedy:
    greedy = cast(Greedy, actor.distribution(obs))
    return greedy if noise is None else cast(NoisyGreedy, greedy).perturbed(noise)


def _check(options: DQNOptions, setup: Setup) -> None:
    if not isinstance(setup.actions, DiscreteActions):
        others = "algo=sac, algo=td3 or " * is_bounded_box(setup.actions)
        raise BadInput(
            f"{options.name} needs Discrete actions, not {setup.actions}. Use {others}algo=ppo."
        )
    if options.cost_limit is not None:
        raise BadInput(
            f"{options.name} always takes its best action, and meeting algo.cost_limit may take a "
            "random mix of actions. Use algo=sac or algo=ppo."
        )
    if max(value_at(options.epsilon, progress) for progress in (0, 1)) > 1:
        raise BadInput("algo.epsilon is a probability, and should be at most 1.")
    network = setup.network
    for_critics = network.critic_hidden is not None or network.layer_norm == "critic"
    privileged = setup.observations != setup.observations.for_actor()
    if for_critics or privileged or network.shared is True or network.critic_body:
        raise BadInput(
            "dqn has no separate critic. Leave out env.privileged, env.central_critic, "
            "network.critic_hidden, network.critic_body, network.shared and "
            "network.layer_norm=critic, or use algo=ppo."
        )
