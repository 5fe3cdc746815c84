"""Plays an env at random, and finds what would spoil training on it."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.config.nesting import is_under
from rltrain.data.episodes import FIELDS, EpisodeTally
from rltrain.envs import goals
from rltrain.envs.agents.adapter import MultiAgentAdapter
from rltrain.envs.agents.drivers import Report
from rltrain.envs.agents.rows import games_of, instances_in
from rltrain.envs.checks import trials
from rltrain.envs.checks.traits import EnvTraits, global_generators
from rltrain.envs.layers import Relay, layers_of
from rltrain.envs.making import make_envs
from rltrain.envs.restore.checksums import listed
from rltrain.envs.restore.own_state import is_offered
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import VectorEnv, random_actions
from rltrain.envs.vector.tensor_steps import (
    BreaksTheRules,
    NotRecordable,
    TensorSteps,
    offers_tensor_step,
)
from rltrain.errors import RunFailure
from rltrain.runtime.seeds import Seeds
from rltrain.spaces.actions import without_a_choice
from rltrain.spaces.describing import leaves
from rltrain.spaces.observations import MASK, as_array, without_tensors

_STEPS, _SECONDS = 3_000, 5.0  # of the trial, whichever comes first
_REPEATED_STEPS, _SIDE_BY_SIDE_STEPS = 100, 1_000


@dataclass
class Findings:
    """What `rltrain check` reports about one env."""

    observations: str = ""
    actions: str = ""
    agents: str = ""
    steps: int = 0
    steps_per_second: float = 0.0
    time_limit: int | None = None
    lengths: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    info_keys: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # by kind, the first of each
    notes: list[str] = field(default_factory=list)


def check_env(options: EnvOptions) -> Findings:
    """Play the env of a section with one task. What cannot be made at all raises."""
    findings, inspectors = Findings(), list[_Inspector]()

    def inspected(env: Any) -> Any:
        inspectors.append(_Inspector(env, options, findings))
        for layer in layers_of(env):
            if isinstance(layer, MultiAgentAdapter):
                layer.watch = partial(inspectors[-1].look_at_agent, layer.env)
        return inspectors[-1]

    count = 2 if env_makers(options)[0].batched else 1
    traits = trials.traits_of(options, _SIDE_BY_SIDE_STEPS, _SECONDS / 2)
    _report_traits(traits, options, findings)
    options = options.model_copy(update={"num_envs": count, "workers": 0, "isolate": False})
    cpu, notify = torch.device("cpu"), findings.notes.append
    context = EnvContext(range(count), progress=0.0)
    with closing(make_envs(options, cpu, (), notify, True, inspected, context)) as envs:
        findings.observations, findings.actions = str(envs.observations), str(envs.actions)
        findings.agents = str(games.roster) if (games := games_of(envs)) else ""
        if goals.has_goals(envs.observations):
            notify(f"{goals.HINT.capitalize()}.")
        (inspector,) = inspectors
        layers = list(layers_of(inspector.env))
        limits = [x for x in layers if isinstance(x, gym.wrappers.TimeLimit)]
        findings.time_limit = min((limit._max_episode_steps for limit in limits), default=None)
        try:
            truncates = _play(envs, findings)
            findings.steps_per_second = inspector.steps * count / inspector.seconds
            if not (truncates or findings.time_limit or env_makers(options)[0].atari):
                _report_no_time_limit(findings)
            _check_seeding(envs, findings, keeps_state=any(map(is_offered, layers)))
            _check_tensor_step(envs, inspector, findings)
        except RunFailure as error:
            if error.__cause__:  # the user's traceback says more than we could
                raise
            findings.faults["step"] = str(error)
    return findings


def _report_traits(traits: EnvTraits, options: EnvOptions, findings: Findings) -> None:
    shares = "Two instances share state: playing one changed the episode of the other"
    if traits.shares_across_processes:
        findings.faults["shared"] = (
            f"{shares}, even from another process. Give each its own server, port or file. "
            "Or set env.num_envs=1, and evaluation will take turns on it."
        )
    elif traits.shares_state and options.isolate is True:
        findings.notes.append(f"{shares}. env.isolate=true keeps them apart.")
    elif traits.shares_state:
        findings.faults["shared"] = (
            f"{shares}. Look for a global, a class attribute or a simulator's default client. "
            "Or give each instance its own process, with env.isolate=true."
        )
    if traits.only_one:
        findings.notes.append(
            "A second instance could not be made. Set env.num_envs=1, and evaluation will take "
            "turns on it. If each needs a process of its own, set env.isolate=true."
        )
    if traits.remembers:
        findings.notes.append(
            f"The env keeps {listed(traits.remembers)} from one episode to the next. An exact "
            "resume needs that in state_dict(), or for a curriculum in env.schedule. For a list "
            "of scenarios, set eval.env.num_envs=1."
        )


class _Inspector(Relay):
    """Sees what a single or a vector env returns before anything converts it."""

    def __init__(self, env: Any, options: EnvOptions, findings: Findings) -> None:
        self.env, self._findings = env, findings
        self._cost_key, self._sets = options.cost_key, options.sets
        self.steps, self.seconds = 0, 0.0

    def reset(self, seed: Any) -> Any:
        result = self.env.reset(seed=seed)
        if isinstance(result, tuple) and len(result) == 2:  # else the vector says what is wrong
            self._look_at("reset", *result)
        return result

    def step(self, action: Any) -> Any:
        started = time.perf_counter()
        result = self.env.step(action)
        # A simulator compiles in its first step, so the second counts twice instead.
        self.steps, spent = self.steps + 1, time.perf_counter() - started
        self.seconds = 2 * spent if self.steps == 2 else self.seconds + spent
        if isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping):
            self._look_at("step", result[0], result[4])
            self._is_finite("step", "the reward", result[1])
            self._is_finite("step", f"info[{self._cost_key!r}]", result[4].get(self._cost_key, 0))
        return result

    def look_at_agent(self, game: Any, report: Report) -> None:
        """See what one agent of a PettingZoo env has been given."""
        method = "step" if self.steps else "reset"
        self._is_finite(method, f"the reward of {report.agent}", report.reward)
        if report.obs is not None:
            space = game.observation_space(report.agent)
            self._look_at(method, report.obs, report.info, space, f"{report.agent}'s")

    def _look_at(
        self, method: str, obs: Any, info: Any, space: Any = None, whose: str = "the"
    ) -> None:
        findings = self._findings
        findings.info_keys = sorted({*findings.info_keys, *map(str, info or ())} - {FIELDS})
        if space is None:
            space = getattr(self.env, "single_observation_space", None)
        found = leaves(self.env.observation_space if space is None else space, [])
        by_key = {".".join(map(str, path)): (path, leaf) for path, leaf in found}
        for key, (path, leaf) in by_key.items():
            name, value = f"{whose} observation {key}".strip(), obs
            try:
                value = reduce(getitem, path, obs)
                for padded, mask in self._sets.items():
                    if is_under(key, padded) and key != mask:  # its padding may hold anything
                        held, value = _array(reduce(getitem, by_key[mask][0], obs)), _array(value)
                        held = held.reshape(*held.shape, *[1] * (value.ndim - held.ndim))
                        value = np.where(held > 0, value, leaf.sample())
                inside = not self._is_finite(method, name, value) or _is_inside(leaf, value)
            except (LookupError, TypeError, ValueError):
                inside = False
            if not inside:
                findings.faults.setdefault(
                    f"outside {name}",
                    f"In {method}(), {name} lies outside its space, {leaf}: {value!r:.200}. "
                    "Widen the space, or clip the observation.",
                )

    def _is_finite(self, method: str, name: str, value: Any) -> bool:
        numbers = _array(value)
        if numbers.dtype.kind != "f" or np.isfinite(numbers).all():
            return True
        self._findings.faults.setdefault(
            f"nan {name}",
            f"In {method}(), {name} holds NaN or infinity, at step {self.steps}. "
            "That ends a run, so guard the sum or division that it comes from.",
        )
        return False


def _array(value: Any) -> np.ndarray:
    try:
        return np.asarray(without_tensors(value))
    except ValueError:  # a ragged list
        return np.array(None)


def _is_inside(space: gym.Space, value: Any) -> bool:
    """Unlike `space.contains`, it takes a batch, and any dtype that training would convert."""
    if isinstance(space, gym.spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        low, high = np.asarray(space.start), space.start + counts - 1
    elif isinstance(space, gym.spaces.MultiBinary):
        low, high = np.array(0), np.array(1)
    else:
        return True
    values = _array(value).astype(low.dtype if low.dtype.kind == "f" else float)
    return bool(((low <= values) & (values <= high)).all())


def _play(envs: VectorEnv, findings: Findings) -> bool:
    """Whether any episode was truncated."""
    generator, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    obs, truncates = envs.reset(range(instances_in(envs))), False
    tally = EpisodeTally(instances_in(envs), tasks=1)  # only the first env's episodes count
    while findings.steps < max(_STEPS, findings.time_limit or 0) and time.monotonic() < deadline:
        if MASK in obs and without_a_choice(envs.actions, obs[MASK]):
            findings.faults["mask"] = (
                "The action mask allows no action, although the episode goes on. "
                "End the episode there, or allow an action that passes."
            )
        result = envs.step(random_actions(envs, obs, generator))
        deadline = deadline if findings.steps else time.monotonic() + _SECONDS
        obs, truncates = result.obs, truncates or bool(result.truncated.any())
        findings.steps, scored = findings.steps + 1, result.scored()
        tally.add(scored.reward, None, scored.present)
        if 0 in scored.last_infos:
            episode = tally.finish(0, scored.last_infos[0])
            findings.lengths.append(episode["length"])
            findings.returns.append(episode["return"])
    return truncates


def _check_tensor_step(envs: VectorEnv, inspector: _Inspector, findings: Findings) -> None:
    if not (isinstance(core := envs.core, BatchedEnvs) and core.env is inspector):
        return
    core.env = inspector.env  # the inspector reads every tensor back
    try:
        if offers_tensor_step(core):
            steps = TensorSteps(core)
            steps.draw_round(torch.stack([steps.example_draws] * _STEPS), look_again=True)
    except BreaksTheRules as reason:
        findings.faults["tensor_step"] = (
            f"The env has tensor_step(), but has to be stepped from Python, because {reason}. "
            "Keep what changes in tensors, and change them in place in tensor_step() alone."
        )
    except NotRecordable as reason:
        findings.notes.append(f"The env is stepped from Python, which is slower, because {reason}.")


def _report_no_time_limit(findings: Findings) -> None:
    fix = "Add env.max_episode_steps=N, or have step() return truncated."
    if findings.lengths:
        findings.notes.append(
            f"No time limit showed. If a trained policy can go on for ever, it needs one. {fix}"
        )
    else:
        findings.faults["time limit"] = (
            f"The env has no time limit, and no episode ended in {findings.steps:,} steps. {fix}"
        )


def _check_seeding(envs: VectorEnv, findings: Findings, keeps_state: bool) -> None:
    def trace(seed: int) -> list[bytes]:
        if games := games_of(envs):
            games.rewind()  # to the first line-up
        generator, obs = np.random.default_rng(0), envs.reset([seed] * instances_in(envs))
        seen = [as_array(rows).tobytes() for rows in obs.values()]
        for _ in range(min(_REPEATED_STEPS, findings.steps // 4 + 1)):
            result = envs.step(random_actions(envs, obs, generator))
            obs = result.obs
            seen += [as_array(rows).tobytes() for rows in (*obs.values(), result.reward)]
        return seen

    fix = "Call super().reset(seed=seed), and draw only from self.np_random."
    Seeds(0).seed_globals()  # so that an env which seeds them again shows too
    untouched, first = global_generators(), trace(seed=1)
    if global_generators() != untouched:
        findings.faults["seed"] = (
            "The env draws from a global generator (random, np.random or torch), so envs disturb "
            f"each other, and a resume cannot be exact. {fix}"
        )
    elif not keeps_state and trace(seed=1) != first:
        findings.faults["seed"] = (
            f"The env ignores its seed: the same seed and actions gave different episodes. {fix} "
            "If episodes depend on earlier ones, offer state_dict() and load_state_dict()."
        )
    elif trace(seed=2) == first:
        findings.notes.append(f"Two seeds gave the same episode. If it is meant to vary: {fix}")
