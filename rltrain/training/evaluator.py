"""Scores and films a policy on envs of its own."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from rltrain.collecting.playing import Playing
from rltrain.config.options import Count, Natural, Options, Positive, described
from rltrain.data.episodes import COLUMNS, Constraint, Episode, EpisodeTally, means
from rltrain.envs.agents.rows import instances_in, scored_tasks
from rltrain.envs.cameras import AtariCamera, Camera
from rltrain.envs.logged import CUT
from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.envs.video import Video
from rltrain.errors import EnvFailure, Notify
from rltrain.runtime import ranks
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.stopping import Stopped
from rltrain.spaces.actions import BoxActions
from rltrain.spaces.observations import Observations, all_finite, as_array

Scores = dict[str, Any]  # the fields of `rltrain eval --json`
_BOUNDS_EVERY = 10  # steps between two looks at the actions
_RATES = ("success", "win", "draw", "loss")  # an episode has 0 or 1 in these


class EvalOptions(Options):
    """The `eval` section."""

    every: Natural
    episodes: Natural
    final_episodes: Count
    deterministic: Annotated[bool | Literal["auto"], described("true, false or auto")]
    video: bool
    video_seconds: Positive
    metric: str
    better: Literal["lower", "higher"] | None
    stop_at: float | None
    length_cap: Count
    env: dict[str, Any]


def is_deterministic(setting: bool | Literal["auto"], has_cost_limit: bool) -> bool:
    """Whether to evaluate without sampling. `auto` samples only where a cost limit binds."""
    return not has_cost_limit if setting == "auto" else setting


def evaluation_starts(seeds: Seeds, count: int, final: bool) -> list[int]:
    """The seeds of an evaluation's first `count` episodes."""
    return seeds.integers(count, "final evaluation" if final else "evaluation")


class Evaluator:
    """Plays episodes with the policy and scores them. Each has its own seed and runs to its end.

    So every evaluation has the same starts, and short episodes do not crowd out long ones.
    """

    def __init__(
        self,
        envs: VectorEnv,
        acting: Playing,
        seeds: Seeds,
        deterministic: bool,
        length_cap: int,
        constraint: Constraint | None,
        notify: Notify,
        prepare: Callable[[], None] | None = None,
    ) -> None:
        self._envs, self._acting, self._seeds, self._notify = envs, acting, seeds, notify
        self._length_cap, self.constraint = length_cap, constraint
        self._deterministic = deterministic
        self._prepare = prepare or envs.core.rewind  # called before each evaluation
        # Hears at each step how many episodes have finished, and how many are wanted.
        self.on_progress: Callable[[int, int], None] = lambda finished, wanted: None
        self._at_bounds: list[float] = []  # of some steps of the latest evaluation

    @property
    def share_at_bounds(self) -> float:
        """Of the latest evaluation's actions, if those are continuous."""
        return float(np.mean(self._at_bounds or [0.0]))

    def evaluate(
        self, count: int, *, final: bool, stop: Callable[[], object] = lambda: None
    ) -> Scores:
        """The scores of `count` episodes, or none if `stop` asks to end early.

        The final evaluation has other starts than the periodic ones.
        """

        def scores() -> Scores:
            try:
                return self._evaluate(count, final, stop)
            except Stopped:
                return {}

        return ranks.from_leader(scores)

    def play(
        self, count: int, *, final: bool, stop: Callable[[], object] = lambda: None
    ) -> list[Episode]:
        """The episodes that `evaluate` scores."""
        purpose = "final evaluation" if final else "evaluation"
        generator = self._seeds.generator(f"{purpose} noise")
        width, tasks = instances_in(self._envs), scored_tasks(self._envs)
        count = math.ceil(count / tasks) * tasks
        starts = evaluation_starts(self._seeds, math.ceil(count / width) * width, final)
        self._prepare()
        self._at_bounds.clear()
        self._acting.join(self._deterministic)
        episodes: list[Episode] = []

        def at_each_step(ended: int) -> None:
            if stop():
                raise Stopped
            self.on_progress(len(episodes) + ended, count)

        for first in range(0, count, width):
            wanted = min(width, count - first)
            episodes += self._play_once(
                starts[first : first + width], wanted, generator, at_each_step
            )
        return episodes

    def _evaluate(self, count: int, final: bool, stop: Callable[[], object]) -> Scores:
        episodes, tasks = self.play(count, final=final, stop=stop), scored_tasks(self._envs)
        if tasks == 1:
            return _scores(episodes, self.constraint)
        by_task = [[each for each in episodes if each["task"] == task] for task in range(tasks)]
        of_tasks = [_scores(own, self.constraint) for own in by_task]
        return _scores(episodes, self.constraint) | {"tasks": of_tasks}

    def _play_once(
        self,
        seeds: list[int],
        wanted: int,
        generator: np.random.Generator,
        at_each_step: Callable[[int], None],
    ) -> list[Episode]:
        """One episode from each of `wanted` envs. A simulator's may be sorted, as by terrain."""
        is_spread = getattr(self._envs.core, "is_simulator", False)
        chosen = [env * len(seeds) // wanted if is_spread else env for env in range(wanted)]
        gamma = self.constraint.gamma if self.constraint else None
        tally = EpisodeTally(len(seeds), scored_tasks(self._envs), 1 if gamma is None else gamma)
        self._acting.forget()
        floats = [key for key, p in self._envs.observations.parts.items() if p.dtype == "float32"]
        ended: dict[int, Episode] = {}
        obs, playing = self._envs.reset(seeds[:wanted]), list(chosen)
        last_step = dict.fromkeys(playing, self._length_cap)
        for step in itertools.count(1):
            at_each_step(len(ended))
            actions = self._acting.play(obs, playing, generator, self._deterministic)
            if step % _BOUNDS_EVERY == 1 and isinstance(box := self._envs.actions, BoxActions):
                self._at_bounds.append(box.share_at_bounds(as_array(actions)[playing]))
            result = self._envs.step(actions, only=playing)
            obs = result.obs
            _check_finite(result, floats, self._envs.observations)
            scored = result.scored()
            # An agent may join late, and an env that has failed starts again.
            for row in result.starting() if result.of_games or result.broken else ():
                self._acting.forget(row)
            tally.add(scored.reward, scored.cost)
            for env, info in scored.last_infos.items():
                if env in playing:
                    playing.remove(env)
                    ended[env] = tally.finish(env, info)
                    if CUT in info:
                        self._notice_the_cap()
            for env in scored.broken:  # that episode counts in no score, and another is played
                tally.finish(env, {})
                last_step[env] = step + self._length_cap
            for env in (
                [x for x in playing if last_step[x] <= step] if step >= self._length_cap else ()
            ):
                playing.remove(env)
                ended[env] = tally.finish(env, {})
                self._notice_the_cap()
            if not playing:
                break
        return [ended[env] for env in chosen]

    def _notice_the_cap(self) -> None:
        self._notify(
            f"Evaluation episodes were cut at {self._length_cap} steps. Raise eval.length_cap (for "
            "rltrain eval, length_cap), or give the env a limit with env.max_episode_steps."
        )


def _check_finite(result: StepResult, keys: list[str], observations: Observations) -> None:
    obs = observations.without_padding(result.next_obs)
    fields = {f"observation {key!r}": obs[key] for key in keys}
    for name, values in (fields | {"reward": result.reward, "cost": result.cost}).items():
        if values is not None and not all_finite(values):
            raise EnvFailure(f"An evaluation env gave NaN or infinity in its {name}.")


def _scores(episodes: list[Episode], constraint: Constraint | None) -> Scores:
    mean, returns = means(episodes), np.array([episode["return"] for episode in episodes])
    scores = {
        "episodes": len(episodes),
        "return_mean": mean["return"],
        "return_std": float(returns.std()) if np.ptp(returns) else 0.0,
        "length_mean": mean["length"],
    }
    if constraint:
        costs = np.array([constraint.cost_of(episode) for episode in episodes])
        scores |= {"cost_mean": 0.0, f"{constraint.field}_mean": float(costs.mean())}
        scores["violation_rate"] = float((costs > constraint.limit).mean())
    for name, value in mean.items():
        if name not in COLUMNS:
            scores[f"{name}_rate" if name in _RATES else f"{name}_mean"] = value
    return scores


class VideoRecorder:
    """Plays an episode of each task, from the first start of an evaluation."""

    def __init__(
        self,
        envs: VectorEnv,
        cameras: Sequence[Camera | AtariCamera],
        acting: Playing,
        seeds: Seeds,
        deterministic: bool,
        seconds: float,
    ) -> None:
        Video()  # a missing encoder shows now, not at the first evaluation
        self._cameras = cameras
        steps = math.ceil(seconds * max(camera.steps_per_second for camera in cameras))
        self._player = Evaluator(envs, acting, seeds, deterministic, steps, None, lambda _: None)

    def film(self, path: Path, *, final: bool) -> list[Path]:
        """Play and save the videos."""
        return self.save(self.play(final=final), path)

    def play(self, *, final: bool, stop: Callable[[], object] = lambda: None) -> list[Video]:
        """A video of each task, or none if `stop` asks to end early."""
        videos = [Video() for _ in self._cameras]
        for camera, video in zip(self._cameras, videos, strict=True):
            camera.screen = video
        return videos if self._player.evaluate(len(videos), final=final, stop=stop) else []

    @staticmethod
    def save(videos: Sequence[Video], path: Path) -> list[Path]:
        """With several tasks, each has a file, whose name ends in its number."""
        paths = [path.with_stem(f"{path.stem}-task{task}") for task in range(len(videos))]
        paths = paths if len(paths) > 1 else [path]
        for video, own_path in zip(videos, paths, strict=True):
            video.save(own_path)
        return paths
