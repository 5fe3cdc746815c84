"""Proximal Policy Optimization (Schulman et al., 2017), with memory and a cost limit."""

from typing import Annotated, ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.interface import FOR_BOXES, AlgorithmOptions, CuriositySetting, Setup
from rltrain.algorithms.parts.adaptive_rate import AdaptiveRate, RoundStart
from rltrain.algorithms.parts.advantages import Advantages
from rltrain.algorithms.parts.costs import CostLimitOptions, make_costs
from rltrain.algorithms.parts.curiosity import make_curiosity
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.algorithms.parts.symmetry import Symmetry
from rltrain.config.options import Count, Needs, NonNegative, Positive, Share
from rltrain.data.minibatches import PADDING, Minibatch, Windows
from rltrain.data.rollout import Rollout
from rltrain.envs.spec import Call
from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution
from rltrain.maths.losses import (
    approximate_kl,
    clipped_surrogate,
    clipped_value_error,
    squared_error,
)
from rltrain.maths.moments import explained_variance, standardize, weighted_moments
from rltrain.maths.schedules import Scheduled
from rltrain.networks.actor_critic import ActorCritic
from rltrain.networks.heads import HeadOptions, is_bounded_box
from rltrain.runtime import ranks
from rltrain.runtime.memory import sparing_zeros
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.runtime.transfer import copying_each
from rltrain.spaces.actions import Actions
from rltrain.spaces.nesting import boxes_in
from rltrain.spaces.observations import TASK

_USUAL_CONTEXT = 16
_KL_MARGIN = 1.5
_VALUE_LOSSES = "value_loss", "cost_value_loss"  # by the critic's column


class PPOOptions(CostLimitOptions):
    """The keys that PPO adds. `configs/algo/ppo.yaml` explains each."""

    fixed_keys = (
        *CostLimitOptions.fixed_keys,
        "squash",
        "initial_log_std",
        "adaptive_kl",
        "curiosity",
    )
    handles_memory = True

    epochs: Count
    gae_lambda: Share
    clip_range: Scheduled
    entropy_weight: Scheduled
    value_weight: NonNegative
    normalize_advantage: bool
    advantage_floor: Annotated[NonNegative, Needs("normalize_advantage")]
    target_kl: Positive | None
    kl_stops_critic: Annotated[bool, Needs("target_kl")]
    adaptive_kl: Positive | None
    value_clip: Positive | None
    symmetry: Call | None
    squash: Annotated[bool, FOR_BOXES]
    initial_log_std: Annotated[float, FOR_BOXES]
    context_length: Count | None
    pink_noise: bool
    curiosity: CuriositySetting


class PPO:
    """Learns from each round for several epochs, in minibatches, and then drops it.

    To add a term to its loss, override `extra_losses`.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = PPOOptions
    model_type: ClassVar[type[ActorCritic]] = ActorCritic

    def __init__(self, options: PPOOptions, setup: Setup) -> None:
        self.options, self.windows = options, _plan_windows(options, setup)
        distribution = _choose_head(options, setup.actions)
        architecture = setup.architecture(options, distribution, may_share=True)
        self.model = model = setup.start(self.model_type(architecture))
        self.exploration = setup.sampling(model.actor.head, options.pink_noise)
        self.rewards = Rewards(options, setup, model)
        self.costs = make_costs(options, setup, model)
        self._rate: AdaptiveRate | None = None
        if options.adaptive_kl:
            self._rate = setup.place(AdaptiveRate(options.adaptive_kl, options.lr))
        self._curiosity = make_curiosity(options.curiosity, setup, options.rollout_steps)
        self.symmetry = options.symmetry and Symmetry(options.symmetry, setup, model.actor.head)
        self.estimator = Advantages(model, setup.num_envs, options.gamma, options.gae_lambda)
        self.actor_optimizer = Adam(model.actor.parameters(), options.optimizer)
        of_actor = set(model.actor.parameters())
        others = [parameter for parameter in model.parameters() if parameter not in of_actor]
        self.critic_optimizer = Adam(others, options.optimizer)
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
            advantage_floor=options.advantage_floor,
            value_clip=options.value_clip or 0.0,
            kl_limit=_KL_MARGIN * (options.target_kl or torch.inf),
        )
        self.minibatch_metrics, self.round_metrics = Averages(setup.device), Averages(setup.device)
        self.state = StateGroup(
            model=model,
            rewards=self.rewards,
            estimator=self.estimator,
            actor_optimizer=self.actor_optimizer,
            critic_optimizer=self.critic_optimizer,
            generator=self.generator,
            minibatch_metrics=self.minibatch_metrics,
            round_metrics=self.round_metrics,
            costs=self.costs,
            rate=self._rate,
            curiosity=self._curiosity,
        )

        # What the compiled function reads: the round as flat rows, and which rows to take.
        # The observations and samples of any mirror images follow those of the round.
        rows, head = options.rollout_steps * setup.num_envs, model.actor.head
        columns = 2 if self.costs else 1  # of values
        self._images = images = 1 + (self.symmetry.copies if self.symmetry else 0)
        self.obs = {
            key: sparing_zeros([images * rows, *shape], dtype, setup.device)
            for key, (shape, dtype) in setup.observations.layouts().items()
        }
        with setup.device:
            self.samples = torch.zeros(images * rows, *head.layout[0], dtype=head.layout[1])
            self.log_probs = torch.zeros(rows)
            self.advantages, self.returns = (torch.zeros(rows, columns) for _ in range(2))
            self.carries = torch.zeros(rows, model.carry_size)
            self.episode_start = torch.zeros(rows, dtype=torch.bool)
            self.minibatch_rows = torch.zeros(self.windows.shape, dtype=torch.int64)
            self.entropy_noise = torch.zeros(images * self.minibatch_rows.numel(), head.size)
            self.actor_learns = torch.ones((), dtype=torch.bool)
        if self._rate:
            self._round_start = RoundStart(self._policy_in, rows, self.minibatch_rows.numel())
        self._run_minibatch = setup.compiler.add(self.learn_from_minibatch)
        self.estimator.add_to(setup.compiler, options.rollout_steps)

    def update(self, rollout: Rollout, progress: float) -> None:
        self.schedules.advance(progress)
        self.prepare(rollout)
        self.run_epochs(rollout.present)
        # Last, so that every epoch sees observations as the acting policy saw them.
        self.model.actor.normalizer.update(rollout.obs, rollout.present)

    @torch.no_grad()
    def prepare(self, rollout: Rollout) -> None:
        """Work out advantages and value targets, and lay the round out as rows."""
        self.rewards.update(rollout)
        bonus = self._curiosity.weighted(self._curiosity.score(rollout)) if self._curiosity else 0
        rollout = rollout.patched()
        columns = [self.rewards(rollout.reward, rollout.obs.get(TASK)) + bonus]
        if self.costs:
            columns.append(self.costs.update(rollout))
        estimates = self.estimator.estimate(rollout, torch.stack(columns, -1), rollout.features)
        obs = {key: part.flatten(0, 1) for key, part in rollout.obs.items()}
        sample = rollout.sample.flatten(0, 1)
        self._lay_out(slice(len(sample)), obs, sample)
        if self.symmetry:
            self._lay_out(slice(len(sample), None), *self.symmetry.mirror(obs, sample))
        self.log_probs.copy_(rollout.log_prob.flatten())
        self.advantages.copy_(estimates.advantages)
        self.returns.copy_(estimates.advantages + estimates.values)
        if estimates.carries is not None:
            self.carries.copy_(estimates.carries)
            self.episode_start.copy_(rollout.episode_start.flatten())
        if self._rate:
            self._round_start.remember()
        rows = slice(None) if rollout.present is None else rollout.present.flatten()
        if len(values := estimates.values[rows, 0]):
            explained = explained_variance(values, self.returns[rows, 0])
            self.round_metrics.add(explained_variance=explained)

    def _lay_out(self, rows: slice, obs: dict[str, Tensor], sample: Tensor) -> None:
        for key, part in obs.items():
            self.obs[key][rows] = part
        self.samples[rows] = sample

    def _policy_in(self, rows: slice) -> Distribution:
        model = self.model
        obs = model.actor.normalizer({key: part[rows] for key, part in self.obs.items()})
        if not model.carry_size:
            return model.actor.distribution(obs)
        return model(obs, model.remember(obs, self.carries[rows], self.episode_start[None, rows]))[
            0
        ]

    def run_epochs(self, present: Tensor | None = None) -> None:
        """Learn from every row that is `present` once an epoch, in shuffled minibatches."""
        options, device = self.options, self.minibatch_rows.device
        on_host = None if present is None else present.numpy(force=True)
        order = self.windows.shuffled(self.generator, options.epochs, on_host)
        minibatches, noise = torch.from_numpy(order).to(device), None
        if self.model.actor.head.samples_entropy:
            shape = len(minibatches), len(self.entropy_noise)
            noise = torch.from_numpy(self.model.actor.head.draw_noise(self.generator, shape))
            noise = noise.to(device)
        self.actor_learns.fill_(True)
        for index in copying_each(minibatches, into=self.minibatch_rows):
            if noise is not None:
                self.entropy_noise.copy_(noise[index])
            self._run_minibatch()
            # The flag gates the optimisers anyway. Reading it saves time, but would stall a GPU.
            if options.kl_stops_critic and device.type == "cpu" and not self.actor_learns:
                break

    def extra_losses(self, minibatch: Minibatch) -> dict[str, Tensor]:
        """Further terms of the loss, each logged under its name. PPO has none. Runs compiled."""
        return {}

    def learn_from_minibatch(self) -> None:
        """Take one optimiser step on the current minibatch. Runs compiled."""
        schedules, batch = self.schedules, self._read_minibatch()
        log_ratio = batch.distribution.log_prob(batch.sample) - batch.log_prob
        ratio, clip = log_ratio.exp(), schedules["clip_range"]
        policy_loss = batch.mean(clipped_surrogate(ratio, batch.advantages, clip))
        value_losses = (batch.weight[:, None] * self._value_errors(batch)).sum(0)
        entropy = batch.mean(batch.distribution.entropy(self.entropy_noise))
        extra = self.extra_losses(batch)
        loss = sum(
            extra.values(),
            policy_loss
            + self.constants["value_weight"] * value_losses.sum()
            - schedules["entropy_weight"] * entropy,
        )
        actor_gradient, critic_gradient = flat_gradients(
            loss, self.actor_optimizer, self.critic_optimizer
        )

        with torch.no_grad():
            kl = self._mean_of_drawn(batch, approximate_kl(log_ratio))
            agreed_kl = ranks.mean(kl) if self.options.target_kl else kl
            self.actor_learns.logical_and_(agreed_kl <= self.constants["kl_limit"])
            critic_learns = self.actor_learns if self.options.kl_stops_critic else None
            lr, critic_lr = schedules["lr"], schedules["critic_lr"]
            if self._rate:
                exact_kl = self._mean_of_drawn(batch, self._round_start.divergences(batch))
                factor = self._rate.follow(ranks.mean(exact_kl))
                lr, critic_lr = factor * lr, factor * critic_lr
            actor_norm = self.actor_optimizer.step(actor_gradient, lr, self.actor_learns)
            critic_norm = self.critic_optimizer.step(critic_gradient, critic_lr, critic_learns)
            self.minibatch_metrics.add(
                policy_loss=policy_loss,
                **dict(zip(_VALUE_LOSSES, value_losses, strict=False)),
                entropy=entropy,
                kl=kl,
                clip_fraction=batch.mean(ratio != ratio.clamp(1 - clip, 1 + clip)),
                grad_norm=actor_norm,
                critic_grad_norm=critic_norm,
                **extra,
            )

    def _mean_of_drawn(self, batch: Minibatch, values: Tensor) -> Tensor:
        """Mirror images were not drawn from the policy, so they say nothing of its KL."""
        if not self.symmetry:
            return batch.mean(values)
        drawn = slice(self.minibatch_rows.numel())
        return self._images * (batch.weight[drawn] * values[drawn]).sum()

    def _value_errors(self, batch: Minibatch) -> Tensor:
        if not self.options.value_clip:
            return squared_error(batch.values, batch.returns)
        old = batch.returns - self.advantages[batch.rows]
        return clipped_value_error(batch.values, old, batch.returns, self.constants["value_clip"])

    def _read_minibatch(self) -> Minibatch:
        """Gather the `[context, windows]` `minibatch_rows`, and run the model on them."""
        model, windows = self.model, self.minibatch_rows.clamp(min=0)
        rows, real = windows.flatten(), (self.minibatch_rows != PADDING).flatten().float()
        advantages = self._advantages_of(rows, real)
        shown = rows
        if self.symmetry:  # an image has the log-probability and the targets of its original
            shown = torch.cat([rows + image * len(self.log_probs) for image in range(self._images)])
            rows, real, advantages = (x.repeat(self._images) for x in (rows, real, advantages))
        obs = model.actor.normalizer({key: part[shown] for key, part in self.obs.items()})
        carries = None
        if model.carry_size:
            carries = model.remember(obs, self.carries[windows[0]], self.episode_start[windows])
        distribution, values = model(obs, carries)
        return Minibatch(
            rows=rows,
            weight=real / real.sum().clamp(min=1),
            obs=obs,
            sample=self.samples[shown],
            log_prob=self.log_probs[rows],
            advantages=advantages,
            returns=self.returns[rows],
            distribution=distribution,
            values=values,
            carries=carries,
        )

    def _advantages_of(self, rows: Tensor, real: Tensor) -> Tensor:
        """One advantage for each row. The reward's are standardised, and a cost's only centred."""
        columns = self.advantages[rows]
        advantages, moments = columns[:, 0], ranks.mean(weighted_moments(columns, real))
        if self.options.normalize_advantage:
            count, floor = real.sum() * ranks.count(), self.constants["advantage_floor"]
            advantages = standardize(advantages, moments[:, 0], count, floor)
        if self.costs:
            advantages = self.costs.penalize(advantages, columns[:, 1] - moments[0, 1].float())
        return advantages

    def take_metrics(self) -> dict[str, float]:
        metrics = self.minibatch_metrics.take() | self.round_metrics.take() | self.schedules.current
        if self.costs:
            metrics |= self.costs.metrics()
        if self._rate:
            factor = self._rate.factor.item()
            metrics |= {name: metrics[name] * factor for name in ("lr", "critic_lr")}
        return metrics


def _choose_head(options: PPOOptions, actions: Actions) -> HeadOptions:
    """The distribution that PPO gives these actions."""
    if not boxes_in(actions):
        return HeadOptions(kind="categorical")
    if options.squash and not all(map(is_bounded_box, boxes_in(actions))):
        raise BadInput("algo.squash=true needs bounds on every action. Use algo.squash=false.")
    return HeadOptions(
        kind="squashed_gaussian" if options.squash else "gaussian",
        initial_log_std=options.initial_log_std,
    )


def _plan_windows(options: PPOOptions, setup: Setup) -> Windows:
    """How rounds are cut into minibatches. Without memory, a window is one step."""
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
