"""Proximal Policy Optimization (Schulman et al., 2017), with memory and a cost limit."""

from typing import ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.advantages import Advantages
from rltrain.algorithms.parts.costs import Costs
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.algorithms.ppo_options import PPOOptions
from rltrain.data.minibatches import PADDING, Windows
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.maths.moments import explained_variance, standardize, weighted_moments
from rltrain.networks.actor_critic import ActorCritic
from rltrain.networks.bounds import is_bounded_box
from rltrain.networks.heads import HeadOptions
from rltrain.runtime import ranks
from rltrain.runtime.memory import sparing_zeros
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.observations import TASK

_KL_MARGIN = 1.5
_USUAL_CONTEXT = 16
_MINIBATCH_METRICS = (
    *("policy_loss", "value_loss", "entropy", "kl", "clip_fraction"),
    *("grad_norm", "critic_grad_norm"),
)


class PPO:
    options_type: ClassVar[type[AlgorithmOptions]] = PPOOptions

    def __init__(self, options: PPOOptions, setup: Setup) -> None:
        self.options, self.windows, limit = options, _windows(options, setup), options.limit()
        architecture = setup.architecture(options, _head(options, setup.actions), may_share=True)
        self.model = model = setup.start(ActorCritic(architecture))
        self.exploration = Sampling(model.actor.head, setup.num_envs, setup.seeds)
        self.rewards = Rewards(options, setup, model)
        self.costs = limit and Costs(limit, options.constraint, options.gamma, setup, model)
        self.estimator = Advantages(model, setup.num_envs, options.gamma, options.gae_lambda)
        self.actor_optimizer = Adam(model.actor.parameters(), options.optimizer)
        self.critic_optimizer = Adam(model.critic.parameters(), options.optimizer)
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
        names = [*_MINIBATCH_METRICS, *["cost_value_loss"] * bool(limit)]
        self.minibatch_metrics = Averages(setup.device, names)
        self.round_metrics = Averages(setup.device, ["explained_variance"])
        self.state = StateGroup(
            model=model,
            rewards=self.rewards,
            estimator=self.estimator,
            actor_optimizer=self.actor_optimizer,
            critic_optimizer=self.critic_optimizer,
            generator=self.generator,
            minibatch_metrics=self.minibatch_metrics,
            round_metrics=self.round_metrics,
            **({"costs": self.costs} if self.costs else {}),
        )

        # What the compiled step reads: the round as flat rows, and which rows to take.
        rows, head = options.rollout_steps * setup.num_envs, model.actor.head
        self.obs = {
            key: sparing_zeros([rows, *shape], dtype, setup.device)
            for key, (shape, dtype) in setup.observations.layouts().items()
        }
        with setup.device:
            self.samples = torch.zeros(rows, *head.layout[0], dtype=head.layout[1])
            self.log_probs = torch.zeros(rows)
            self.advantages, self.returns = (torch.zeros(rows, 1 + bool(limit)) for _ in range(2))
            self.carries = torch.zeros(rows, model.carry_size)
            self.episode_start = torch.zeros(rows, dtype=torch.bool)
            self.minibatch = torch.zeros(self.windows.shape, dtype=torch.int64)
            self.entropy_noise = torch.zeros(self.minibatch.numel(), head.size)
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
        columns = [self.rewards(rollout.reward, rollout.obs.get(TASK))]
        if self.costs:
            columns.append(self.costs.update(rollout))
        estimates = self.estimator.estimate(rollout, torch.stack(columns, -1), rollout.features)
        for key, part in rollout.obs.items():
            self.obs[key].copy_(part.flatten(0, 1))
        self.samples.copy_(rollout.sample.flatten(0, 1))
        self.log_probs.copy_(rollout.log_prob.flatten())
        self.advantages.copy_(estimates.advantages)
        self.returns.copy_(estimates.advantages + estimates.values)
        if estimates.carries is not None:
            self.carries.copy_(estimates.carries)
            self.episode_start.copy_(rollout.episode_start.flatten())
        explained = explained_variance(estimates.values[:, 0], self.returns[:, 0])
        self.round_metrics.add(explained_variance=explained)

    def run_epochs(self) -> None:
        options, device = self.options, self.minibatch.device
        order = self.windows.shuffled(self.generator, options.epochs)
        minibatches, noise = torch.from_numpy(order).to(device), None
        if self.model.architecture.head.kind == "squashed_gaussian":
            shape = len(minibatches), len(self.entropy_noise)
            noise = torch.from_numpy(self.model.actor.head.draw_noise(self.generator, shape))
            noise = noise.to(device)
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
        """One optimiser step, on `[context, windows]` rows. This is the compiled step."""
        schedules, model, windows = self.schedules, self.model, self.minibatch.clamp(min=0)
        rows, real = windows.flatten(), (self.minibatch != PADDING).flatten().float()
        weights = real / real.sum()

        def mean(values: Tensor) -> Tensor:
            return (weights * values).sum()

        advantages = self._advantages_of(rows, real)
        obs = model.actor.normalizer({key: part[rows] for key, part in self.obs.items()})
        carries = None
        if model.carry_size:
            carries = model.remember(obs, self.carries[windows[0]], self.episode_start[windows])
        distribution, values = model(obs, carries)

        log_ratio = distribution.log_prob(self.samples[rows]) - self.log_probs[rows]
        ratio, clip = log_ratio.exp(), schedules["clip_range"]

        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -mean(torch.minimum(ratio * advantages, clipped_ratio * advantages))
        value_losses = (weights[:, None] * (values - self.returns[rows]).square()).sum(0)
        entropy = mean(distribution.entropy(self.entropy_noise))
        loss = (
            policy_loss
            + self.constants["value_weight"] * value_losses.sum()
            - schedules["entropy_weight"] * entropy
        )
        actor_gradient, critic_gradient = flat_gradients(
            loss, self.actor_optimizer, self.critic_optimizer
        )

        with torch.no_grad():
            kl = mean(ratio - 1 - log_ratio)
            agreed_kl = ranks.mean(kl) if self.options.target_kl else kl
            self.actor_learns.logical_and_(agreed_kl <= self.constants["kl_limit"])
            critic_learns = self.actor_learns if self.options.kl_stops_critic else None
            actor_norm = self.actor_optimizer.step(
                actor_gradient, schedules["lr"], self.actor_learns
            )
            critic_norm = self.critic_optimizer.step(
                critic_gradient, schedules["critic_lr"], critic_learns
            )
            self.minibatch_metrics.add(
                policy_loss=policy_loss,
                value_loss=value_losses[0],
                cost_value_loss=value_losses[-1],
                entropy=entropy,
                kl=kl,
                clip_fraction=mean(ratio != clipped_ratio),
                grad_norm=actor_norm,
                critic_grad_norm=critic_norm,
            )

    def _advantages_of(self, rows: Tensor, real: Tensor) -> Tensor:
        """The reward's are standardised, and the cost's only centred."""
        columns = self.advantages[rows]
        advantages, moments = columns[:, 0], ranks.mean(weighted_moments(columns, real))
        if self.options.normalize_advantage:
            advantages = standardize(advantages, moments[:, 0], real.sum() * ranks.count())
        if self.costs:
            advantages = self.costs.penalize(advantages, columns[:, 1] - moments[0, 1].float())
        return advantages

    def take_metrics(self) -> dict[str, float]:
        metrics = self.minibatch_metrics.take() | self.round_metrics.take() | self.schedules.current
        return metrics | (self.costs.metrics() if self.costs else {})


def _head(options: PPOOptions, actions: Actions) -> HeadOptions:
    if not isinstance(actions, BoxActions):
        return HeadOptions(kind="categorical")
    if options.squash and not is_bounded_box(actions):
        raise BadInput("algo.squash=true needs bounds on every action. Use algo.squash=false.")
    return HeadOptions(
        kind="squashed_gaussian" if options.squash else "gaussian",
        initial_log_std=options.initial_log_std,
    )


def _windows(options: PPOOptions, setup: Setup) -> Windows:
    """Without memory, a window is one step."""
    steps, size = options.rollout_steps, options.batch_size
    context = options.context_length or min(_USUAL_CONTEXT, steps, size)
    if not setup.network.memory:
        context = 1
    elif context > steps:
        raise BadInput(
            f"algo.context_length={context} is longer than a rollout, which has {steps} steps. "
            "Lower it, or raise algo.rollout_steps."
        )
    windows = Windows(steps, setup.num_envs, context, size)
    if size > steps * setup.num_envs:
        setup.notify(f"algo.batch_size is cut to {steps * setup.num_envs}, the steps in a round.")
    elif size % context:
        used = context * windows.shape[1]
        setup.notify(f"algo.batch_size becomes {used}, a whole number of contexts of {context}.")
    return windows
