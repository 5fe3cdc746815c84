"""Hindsight replay (Andrychowicz et al., 2017): a step also counts toward goals reached later."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.recording import on_host
from rltrain.config.options import Options, Share
from rltrain.data.batch import Batch, Places
from rltrain.data.replay import Replay
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import SamplerSetup
from rltrain.runtime.memory import untouched_zeros
from rltrain.runtime.transfer import savable_part
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL, TASK, Layout

# From rows of achieved goals, desired goals and tasks to the rewards and the terminations.
# A termination is true only where it comes from the goal.
Judge = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

EPISODE = "@episode"  # the column that `EpisodeIndex` fills
EPISODE_LAYOUT: Layout = [2], torch.int32


class GoalOptions(Options):
    """The `algo.goals` section."""

    strategy: Literal["future", "final"]
    share: Share


class EpisodeIndex:
    """Knows how many steps of its episode follow each stored step."""

    BYTES_PER_SLOT = 4  # beside its column

    def __init__(self, slots: int, envs: int, device: torch.device) -> None:
        """A ring holds fewer episodes than `slots`, so their numbers may wrap around there."""
        self._lengths = untouched_zeros([slots, envs], torch.int32, device)
        self._envs = torch.arange(envs, device=device)
        self._number, self._length = torch.zeros(2, envs, dtype=torch.int32, device=device)
        self._rows_seen = 0

    def count(self, rollout: Rollout) -> Tensor:
        """Take in a round. Each row gets its episode's number, and the steps of it before."""
        starts, rows = rollout.episode_start.to(self._envs.device), []
        present = torch.ones_like(starts) if rollout.present is None else rollout.present.to(starts)
        for start, counts in zip(starts & present, present, strict=True):
            self._number.add_(start).remainder_(len(self._lengths))
            rows.append(torch.stack([self._number, self._length.mul_(~start)], -1))
            self._lengths[self._number, self._envs] = self._length.add_(counts)
        self._rows_seen += len(rows)
        return torch.stack(rows)

    def steps_left(self, replay: Replay, places: Places) -> Tensor:
        """The stored steps from each place to its episode's end, its own included."""
        number, before = replay.read(EPISODE, places).long().unbind(-1)
        return (self._lengths[number % len(self._lengths), places.env] - before).clamp(min=1)

    def state_dict(self) -> dict[str, Any]:
        """The lengths of the episodes so far."""
        return {
            "lengths": savable_part(self._lengths[: self._rows_seen + 1]),
            "current": torch.stack([self._number, self._length]),
            "rows_seen": self._rows_seen,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lengths[: len(state["lengths"])] = state["lengths"]
        self._number.copy_(state["current"][0])
        self._length.copy_(state["current"][1])
        self._rows_seen = state["rows_seen"]


class Hindsight:
    """Gives a share of each batch's rows a goal that their episode achieved, then or later."""

    def __init__(
        self, setup: SamplerSetup, options: GoalOptions, episodes: EpisodeIndex, judge: Judge
    ) -> None:
        self._setup, self._episodes, self._judge = setup, episodes, judge
        self._is_final = options.strategy == "final"
        self._count = max(round(options.share * setup.batch_size), 1)
        self._draws = setup.draws.integers(self._count)

    def __call__(self, sampled: Batch) -> Batch:
        """The batch with new goals in its first rows, and the returns for them. Runs compiled."""
        assert sampled.places is not None
        setup, replay, count = self._setup, self._setup.replay, self._count
        envs, firsts = sampled.places
        later = torch.arange(setup.n_step, device=firsts.device)[:, None]
        all_steps = Places(envs, firsts + later)
        rewards, terminations = replay.read("reward", all_steps), replay.is_terminal(all_steps)

        envs, firsts = envs[:count], firsts[:count]
        left = self._episodes.steps_left(replay, Places(envs, firsts))
        offset = left if self._is_final else 1 + self._draws % left
        goals = replay.read(f"obs.{ACHIEVED_GOAL}", Places(envs, firsts + offset))
        steps = Places(envs, firsts + later.minimum(left - 1))
        new_rewards, new_terminations = self._judged(steps, goals, sampled.obs.get(TASK))
        judged = (
            torch.cat([new_rewards, rewards[:, count:]], 1),
            torch.cat([new_terminations, terminations[:, count:]], 1),
        )
        batch, _ = replay.returns(sampled.places, setup.gamma, setup.n_step, judged)

        def relabelled(obs: dict[str, Tensor]) -> dict[str, Tensor]:
            old = obs[DESIRED_GOAL]
            new = goals if goals.ndim == old.ndim else goals[:, None].expand_as(old[:count])
            return obs | {DESIRED_GOAL: torch.cat([new, old[count:]])}

        obs, next_obs = relabelled(batch.obs), relabelled(batch.next_obs)
        return replace(batch, obs=obs, next_obs=next_obs, weight=sampled.weight)

    def _judged(self, steps: Places, goals: Tensor, tasks: Tensor | None) -> tuple[Tensor, ...]:
        """The rewards and terminations of `steps`, `[n_step, rows]`, under the new goals."""
        replay, shape = self._setup.replay, steps.position.shape
        achieved = replay.read(f"obs.{ACHIEVED_GOAL}", Places(steps.env, steps.position + 1))
        desired = replay.read(f"obs.{DESIRED_GOAL}", steps)
        terminated = replay.is_terminal(steps)
        task = torch.zeros_like(terminated) if tasks is None else tasks[: shape[1]].expand(shape)
        parts = achieved, goals.expand_as(achieved), desired, task, terminated
        table = torch.cat([part.reshape(shape.numel(), -1).float() for part in parts], 1)
        on_host(self._ask_the_env, table)
        return table[:, -2].view(shape), table[:, -1].view(shape) > 0

    def _ask_the_env(self, table: Tensor) -> None:
        """Write each row's new reward and termination over its last two columns."""
        rows = table.cpu().numpy()
        achieved, new, old = np.split(rows[:, :-2], 3, axis=1)
        tasks, ended = rows[:, -2], rows[:, -1] > 0
        rewards, terminated = self._judge(achieved, new, tasks)
        if ended.any():  # an ending that the old goal did not cause, such as a crash, stays
            terminated[ended] |= ~self._judge(achieved[ended], old[ended], tasks[ended])[1]
        table[:, -2:].copy_(torch.from_numpy(np.stack([rewards, terminated], 1, dtype=np.float32)))
