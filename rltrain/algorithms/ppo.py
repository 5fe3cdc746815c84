"""Proximal Policy Optimization (Schulman et al., 2017)."""

from typing import ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.exploration import Sampling
from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.rewards import Rewards
from rltrain.data.minibatches import PADDING, shuffled_rows
from rltrain.data.rollout import Rollout
from rltrain.envs.spaces import TASK, Actions, DiscreteActions
from rltrain.errors import BadInput
from rltrain.maths.moments import explained_variance, standardize
from rltrain.maths.returns import generalized_advantages
from rltrain.maths.schedules import Scheduled
from rltrain.networks.actor_critic import ActorCritic
from rltrain.networks.bounds import is_bounded_box
from rltrain.networks.heads import HeadOptions
from rltrain.options import Count, NonNegative, Positive, Share
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters

_KL_MARGIN = 1.5
_MINIBATCH_METRICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "clip_fraction",
    "grad_norm",
    "critic_grad_norm",
)


class PPOOptions(AlgorithmOptions):
    fixed_keys = (*AlgorithmOptions.fixed_keys, "squash", "initial_log_std")

    epochs: Count
    gae_lambda: Share
    clip_range: Scheduled
    entropy_weight: Scheduled
    value_weight: NonNegative
    normalize_advantage: bool
    target_kl: Positive | None
    kl_stops_critic: bool
    squash: bool
    initial_log_std: float

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        unused = super().unused_keys(actions)
        if self.target_kl is None:
            unused["kl_stops_critic"] = "algo.target_kl is not set"
        if isinstance(actions, DiscreteActions):
            unused["squash"] = unused["initial_log_std"] = "the actions are discrete"
        return unused


class PPO:
    options_type: ClassVar[type[AlgorithmOptions]] = PPOOptions

    def __init__(self, options: PPOOptions, setup: Setup) -> None:
        self.options = options
        architecture = setup.architecture(options, _head(options, setup.actions))
        self.model = setup.place(ActorCritic(architecture))
        self.exploration = Sampling(self.model.actor.head, setup.num_envs, setup.seeds)
        self.rewards = Rewards(options, setup, self.model)
        self.actor_optimizer = Adam(self.model.actor.parameters(), options.optimizer)
        self.critic_optimizer = Adam(self.model.critic.parameters(), options.optimizer)
        self.generator = setup.seeds.generator("minibatches")
        self.schedules = Hyperparameters(
            setup.device,
            **options.rates(),
            clip_range=options.clip_range,
            entropy_weight=options.entropy_weight,
        )
        self.constants = Hyperparameters(
            setup.device,
            value_weight=options.value_weight,
            kl_limit=_KL_MARGIN * (options.target_kl or torch.inf),
        )
        self.minibatch_metrics = Averages(setup.device, _MINIBATCH_METRICS)
        self.round_metrics = Averages(setup.device, ["explained_variance"])
        self.state = StateGroup(
            model=self.model,
            rewards=self.rewards,
            actor_optimizer=self.actor_optimizer,
            critic_optimizer=self.critic_optimizer,
            generator=self.generator,
            minibatch_metrics=self.minibatch_metrics,
            round_metrics=self.round_metrics,
        )

        # What the compiled step reads: the round as flat rows, and which rows to take.
        rows = options.rollout_steps * setup.num_envs
        if options.batch_size > rows:
            setup.notify(f"algo.batch_size is cut to {rows}, the number of steps in a round.")
        size, head = min(options.batch_size, rows), self.model.actor.head
        with setup.device:
            layouts = setup.observations.layouts().items()
            self.obs = {key: torch.zeros(rows, *shape, dtype=d) for key, (shape, d) in layouts}
            self.samples = torch.zeros(rows, *head.layout[0], dtype=head.layout[1])
            self.log_probs, self.advantages, self.returns = (torch.zeros(rows) for _ in range(3))
            self.minibatch = torch.zeros(size, dtype=torch.int64)
            self.entropy_noise = torch.zeros(size, head.size)
            self.actor_learns = torch.ones((), dtype=torch.bool)
        self._run_minibatch = setup.compiler.add(self.learn_from_minibatch)

    def update(self, rollout: Rollout, progress: float) -> None:
        self.schedules.advance(progress)
        self.prepare(rollout)
        self.run_epochs()
        # Last, so that every epoch sees observations as the acting policy saw them.
        self.model.actor.normalizer.update(rollout.obs)

    @torch.no_grad()
    def prepare(self, rollout: Rollout) -> None:
        """Work out advantages and value targets, and lay the round out as rows."""
        self.rewards.update(rollout)
        rewards = self.rewards(rollout.reward, rollout.obs.get(TASK))
        obs, next_obs = (
            self.model.actor.normalizer({key: part.flatten(0, 1) for key, part in raw.items()})
            for raw in (rollout.obs, rollout.next_obs)
        )
        values = self.model.value(obs)
        advantages = generalized_advantages(
            rewards,
            values.view_as(rewards),
            self.model.value(next_obs).view_as(rewards),
            rollout.terminated,
            rollout.truncated,
            gamma=self.options.gamma,
            gae_lambda=self.options.gae_lambda,
        )
        for key, part in obs.items():
            self.obs[key].copy_(part)
        self.samples.copy_(rollout.sample.flatten(0, 1))
        self.log_probs.copy_(rollout.log_prob.flatten())
        self.advantages.copy_(advantages.flatten())
        self.returns.copy_(self.advantages + values)
        self.round_metrics.add(explained_variance=explained_variance(values, self.returns))

    def run_epochs(self) -> None:
        options, device = self.options, self.minibatch.device
        order = shuffled_rows(
            self.generator, len(self.returns), len(self.minibatch), options.epochs
        )
        minibatches = torch.from_numpy(order).flatten(0, 1).to(device)
        noise = None
        if self.model.architecture.head.kind == "squashed_gaussian":
            drawn = self.model.actor.head.draw_noise(self.generator, minibatches.shape)
            noise = torch.from_numpy(drawn).to(device)
        self.actor_learns.fill_(True)
        for index, minibatch in enumerate(minibatches):
            self.minibatch.copy_(minibatch)
            if noise is not None:
                self.entropy_noise.copy_(noise[index])
            self._run_minibatch()
            # The flag gates the optimisers anyway. Reading it saves time, but would stall a GPU.
            if options.kl_stops_critic and device.type == "cpu" and not self.actor_learns:
                break

    def learn_from_minibatch(self) -> None:
        """One optimiser step. This is the compiled step."""
        schedules, rows = self.schedules, self.minibatch.clamp(min=0)
        real = (self.minibatch != PADDING).float()
        weights = real / real.sum()

        def mean(values: Tensor) -> Tensor:
            return (weights * values).sum()

        distribution, values = self.model({key: part[rows] for key, part in self.obs.items()})
        advantages = self.advantages[rows]
        if self.options.normalize_advantage:
            advantages = standardize(advantages, weights)
        log_ratio = distribution.log_prob(self.samples[rows]) - self.log_probs[rows]
        ratio, clip = log_ratio.exp(), schedules["clip_range"]

        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -mean(torch.minimum(ratio * advantages, clipped_ratio * advantages))
        value_loss = mean((values - self.returns[rows]).square())
        entropy = mean(distribution.entropy(self.entropy_noise))
        loss = (
            policy_loss
            + self.constants["value_weight"] * value_loss
            - schedules["entropy_weight"] * entropy
        )
        actor_gradient, critic_gradient = flat_gradients(
            loss, self.actor_optimizer, self.critic_optimizer
        )

        with torch.no_grad():
            kl = mean(ratio - 1 - log_ratio)
            self.actor_learns.logical_and_(kl <= self.constants["kl_limit"])
            critic_learns = self.actor_learns if self.options.kl_stops_critic else None
            actor_norm = self.actor_optimizer.step(
                actor_gradient, schedules["lr"], self.actor_learns
            )
            critic_norm = self.critic_optimizer.step(
                critic_gradient, schedules["critic_lr"], critic_learns
            )
            self.minibatch_metrics.add(
                policy_loss=policy_loss,
                value_loss=value_loss,
                entropy=entropy,
                kl=kl,
                clip_fraction=mean(ratio != clipped_ratio),
                grad_norm=actor_norm,
                critic_grad_norm=critic_norm,
            )

    def take_metrics(self) -> dict[str, float]:
        return self.minibatch_metrics.take() | self.round_metrics.take() | self.schedules.current


def _head(options: PPOOptions, actions: Actions) -> HeadOptions:
    if isinstance(actions, DiscreteActions):
        return HeadOptions(kind="categorical")
    if options.squash and not is_bounded_box(actions):
        raise BadInput("algo.squash=true needs bounds on every action. Use algo.squash=false.")
    return HeadOptions(
        kind="squashed_gaussian" if options.squash else "gaussian",
        initial_log_std=options.initial_log_std,
    )
