"""FlashSAC: SAC on residual networks with batch normalisation and weights of a fixed length."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.sac import SAC, SACOptions
from rltrain.config.options import Count, Positive, Unused
from rltrain.data.batch import Batch
from rltrain.errors import BadInput
from rltrain.maths.losses import soft_policy_loss
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.heads import Head
from rltrain.networks.residual import ResidualActorQ, batch_statistics
from rltrain.spaces.actions import BoxActions


class FlashSACOptions(SACOptions):
    handles_memory = False  # the rows of a run that have no step would spoil batch statistics

    target_std: Annotated[
        Positive,
        Unused(
            "the temperature is fixed, or algo.target_entropy is set",
            lambda algo: algo.target_entropy is not None or not algo.learn_temperature,
        ),
    ]
    noise_hold: Annotated[
        Count, Unused("algo.pink_noise takes its place", lambda algo: algo.pink_noise)
    ]


class HeldSampling(Sampling):
    """Keeps its noise for k steps, up to `algo.noise_hold`, with a chance that falls as 1 / k^2."""

    def __init__(self, head: Head, setup: Setup, options: FlashSACOptions) -> None:
        super().__init__(head, setup.num_envs, setup.seeds, options.warmup_steps)
        chances = np.arange(1, options.noise_hold + 1) ** -2.0
        self._chances = chances / chances.sum()
        self._held, self._steps_left = np.zeros((self.envs, head.size), np.float32), 0

    def noise(self, episode_start: np.ndarray, progress: float) -> np.ndarray:
        """Each env has its own noise, but all change it together."""
        if not self._steps_left:
            self._held = super().noise(episode_start, progress)
            self._steps_left = 1 + int(self.generator.choice(len(self._chances), p=self._chances))
        self._steps_left -= 1
        return self._held

    def follows_episodes(self) -> bool:
        """Its noise can be drawn ahead."""
        return False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"held": self._held.tolist(), "left": self._steps_left}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place. A run may come from pink noise when it resumes."""
        super().load_state_dict(state)
        self._held[:], self._steps_left = state.get("held", 0.0), state.get("left", 0)


class FlashSAC(SAC):
    """A network that learns takes the observations before and after the steps as one batch.

    So both are normalised alike. A network that is only asked uses its running statistics.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = FlashSACOptions
    model_type: ClassVar[type[ActorQ]] = ResidualActorQ
    model: ResidualActorQ

    def __init__(self, options: FlashSACOptions, setup: Setup) -> None:
        _check(options, setup)
        if options.target_entropy is None:
            each = math.log(2 * math.pi * math.e * options.target_std**2) / 2
            options = options.model_copy(update={"target_entropy": setup.actions.width * each})
        super().__init__(options, setup)
        if options.anchor:  # only now, since an `init_from` that does not fit also sets it
            raise BadInput(
                f"{options.name} cannot have an anchor, whose batch statistics would go stale. "
                "Leave out algo.anchor, or use algo=sac."
            )
        if not options.pink_noise:
            self.exploration = HeldSampling(self.model.actor.head, setup, options)

    def learn_both(self) -> None:
        """Update the actor and the temperature, then the critics. Runs compiled."""
        batch = self.experience.batch()
        self._learn_actor(batch)
        self._learn_critics(batch)

    def _learn_actor(self, batch: Batch) -> None:
        temperature, rows = self.temperature["log"][0].detach().exp(), len(batch.reward)
        with batch_statistics(self.model.actor, learns=self.schedules["lr"] > 0):
            drawn = self._act(_both(batch), torch.cat([self.noise, self.next_noise]))
        action, log_prob = (part[:rows] for part in drawn)
        losses = soft_policy_loss(log_prob, self.critics.score(batch.obs, action), temperature)
        stepped = self.step_actor(batch, losses, action, self.noise)
        entropy = -batch.mean(log_prob).detach()
        self.model.rescale_actor()
        self._learn_temperature(entropy)
        self.metrics.add(**stepped, entropy=entropy, temperature=temperature)

    def _learn_critics(self, batch: Batch) -> Tensor:
        critics, rows, lr = self.critics, len(batch.reward), self.schedules["critic_lr"]
        with torch.no_grad():
            temperature = self.temperature["log"][0].exp()
            next_action, log_prob = self._act(batch.next_obs, self.next_noise)
            inputs = _both(batch), torch.cat([batch.sample.tanh(), next_action])
            with batch_statistics(critics.target.module):
                future = critics.target.module(*inputs)[:, rows:]
            reward = batch.reward - batch.discount * temperature * log_prob
            target = critics.target_of(future, reward, batch.discount)
        with batch_statistics(self.model.critic):
            outputs = self.model.critic(*inputs)[:, :rows]
        self.experience.report(batch, critics.descend(batch, outputs, target, lr))
        self.model.rescale_critics()
        for costs in self.limits.values():
            costs.learn(batch, next_action, lr)
        self.move_critics_targets()
        return temperature


def _both(batch: Batch) -> dict[str, Tensor]:
    return {key: torch.cat([part, batch.next_obs[key]]) for key, part in batch.obs.items()}


def _check(options: FlashSACOptions, setup: Setup) -> None:
    network = setup.network
    if not isinstance(setup.actions, BoxActions):
        raise BadInput(f"{options.name} needs continuous actions. Use algo=sac or algo=ppo.")
    own_layers: Mapping[str, object] = {
        "network.actor_body": network.actor_body,
        "network.critic_body": network.critic_body,
        "network.layer_norm": network.layer_norm,
        "network.activation": network.activation != "relu",
        "algo.critic.sharing": options.critic.sharing != "none",
    }
    if keys := [key for key, is_set in own_layers.items() if is_set]:
        raise BadInput(
            f"{options.name} has layers of its own. Leave out {keys[0]}, or use algo=sac."
        )
    critics = network.hidden if network.critic_hidden is None else network.critic_hidden
    if any(len(set(widths)) != 1 for widths in (network.hidden, critics)):
        raise BadInput(
            f"For {options.name}, network.hidden and network.critic_hidden list residual blocks. "
            "Give each at least one, and all the same width, as in [64,64]."
        )
