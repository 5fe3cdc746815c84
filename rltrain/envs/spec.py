"""The `env` section: which envs to make."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym
from pydantic import AfterValidator, BeforeValidator, Field

from rltrain.config.nesting import merged
from rltrain.config.options import (
    Count,
    Duration,
    Natural,
    Needs,
    Options,
    Positive,
    Switch,
    described,
)
from rltrain.data.episodes import COLUMNS
from rltrain.envs.layers import is_stock
from rltrain.envs.schedule import Setting
from rltrain.errors import BadInput, Notify, ignore

SELF, RANDOM = "self", "random"  # the opponents that are no saved policy


def env_file(env_id: str) -> Path | None:
    """The file that an id of the form `./file.py:Name` names."""
    source = env_id.rpartition(":")[0]
    return Path(source).expanduser().resolve() if source.endswith(".py") else None


def env_name(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def short_name(env_id: str) -> str:
    """The env's name. PettingZoo's factories are all called alike, so there it is the module's."""
    source, _, name = env_id.rpartition(":")
    is_plain = name in ("env", "raw_env", "parallel_env") and source
    return re.split(r"[./\\]", source.removesuffix(".py"))[-1] if is_plain else name


def names_atari(env_id: object) -> bool:
    """By the id alone, so nothing is imported."""
    return bool(re.fullmatch(r"(ale_py:)?(ALE/\w+-v5|\w+NoFrameskip-v[04])", str(env_id)))


def game_named(env_id: object) -> str | None:
    """`tictactoe` for each way to name that env of PettingZoo's, and so for those of `mpe2`."""
    ways = r"(?:pettingzoo\.\w+|mpe2)\.(\w+)_v\d+:\w+", r"(?:\w+:)?(?:classic|mpe)/(\w+)-v\d+"
    return next((found[1] for way in ways if (found := re.fullmatch(way, str(env_id)))), None)


def absolute_name(env_id: str) -> str:
    """Make the path in `./file.py:Name` absolute, so that a stored config works anywhere."""
    file = env_file(env_id)
    return f"{file}:{env_name(env_id)}" if file else env_id


def is_controller(name: str) -> bool:
    """Whether it names code, as `./file.py:Name` or `package.module:Name`, and not a policy."""
    has_the_form = re.fullmatch(r"(.+\.py|[\w.]+):\w+", name)
    return bool(has_the_form) and not os.path.lexists(Path(name).expanduser())


def is_scripted(name: str) -> bool:
    """Whether it names a player without a network: a controller, or `random`."""
    return name == RANDOM or is_controller(name)


def player_name(name: str) -> str:
    """A player's name with any path made absolute, so that a stored config works anywhere."""
    if name in (SELF, RANDOM):
        return name
    return absolute_name(name) if is_controller(name) else _absolute_path(name)


def _absolute_path(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _free_column(key: str) -> str:
    if key in COLUMNS:
        raise ValueError("should not be the name of one of our own columns of episodes.csv")
    return key


def _as_call(value: Any) -> Any:
    call = {"_target_": value} if isinstance(value, str) else value
    target = call.get("_target_") if isinstance(call, dict) else None
    if not isinstance(target, str) or not {".", ":"} & set(target) or target.endswith(".py"):
        raise ValueError("should have a _target_, such as my_module.Name or ./file.py:Name")
    return call | {"_target_": absolute_name(target)}


EnvId = Annotated[str, AfterValidator(absolute_name)]
PlayerName = Annotated[str, AfterValidator(player_name)]
Call = Annotated[dict[str, Any], BeforeValidator(_as_call)]  # `_target_` and its arguments
AgentName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class Task(Options):
    """An entry of `env.tasks`. What it leaves out comes from the `env` section."""

    id: EnvId | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    max_episode_steps: Count | None = None


@dataclass(frozen=True)
class EnvContext:
    """What the maker of a vector of envs knows about it, beyond the `env` section."""

    first_seeds: Sequence[int] = ()  # a reset that we need early takes these, and is then played
    progress: float = 1.0  # where `env.schedule` stands at first
    needs_cost: bool = False  # else a cost that is not a number is left out
    remembers: bool = False  # the env keeps something from one episode to the next
    length_cap: int | None = None  # of an evaluation's episodes
    reads_state: bool = True  # else `env.central_critic=auto` leaves a game's state() out


class EnvSpec(Options):
    """What it takes to make one env."""

    id: str
    kwargs: dict[str, Any]
    max_episode_steps: int | None
    wrappers: list[Call]
    cost_key: str
    workdir: str | None = None


class PoolOptions(Options):
    """`env.pool`: the past selves that `env.opponent=self` plays against."""

    size: Count = 10
    every: Count = 20_000
    latest: Annotated[float, Field(ge=0, le=1)] = 0.5


class EnvOptions(Options):
    """The `env` section."""

    id: EnvId | None
    num_envs: Count
    kwargs: dict[str, Any]
    nested_kwargs: Literal["merge", "replace"]
    max_episode_steps: Count | None
    wrappers: list[Call]
    stagger: bool
    frame_stack: Count | None
    frame_padding: Annotated[
        Literal["reset", "zero"] | dict[str, list[float]],
        described("reset, zero, or a list of numbers for each key"),
    ]
    action_scale: Positive | None
    action_mask: Annotated[str | Literal[False], described("auto, a key or false")]
    workers: Annotated[Natural | Literal["auto"], described("auto or a count")]
    isolate: Switch
    force_trial: bool
    timeout: Duration | None
    restarts: Natural
    replay_actions: bool
    replay_limit: Annotated[Count, Needs("replay_actions")]
    cost_key: str
    log_keys: list[Annotated[str, AfterValidator(_free_column)]]
    privileged: list[str]
    max_items: Count
    sets: dict[str, str]
    action_of: str | None
    tasks: list[Annotated[Task, BeforeValidator(lambda t: {"id": t} if isinstance(t, str) else t)]]

    schedule: dict[str, Setting]
    workdir: Annotated[str, AfterValidator(_absolute_path)] | None
    seed_bits: Literal[31, 32]
    adapt_same_step: bool
    running_normalizers: Literal["refuse", "allow"]
    central_critic: Switch
    opponent: PlayerName | None
    learners: list[AgentName]
    teams: list[list[AgentName]]
    pool: Annotated[PoolOptions, Needs("opponent", SELF)]

    def specs(self) -> list[EnvSpec]:
        """One for each task; a run without `tasks` has one."""
        specs = []
        for task in self.tasks or [Task()]:
            env_id = task.id or self.id
            if env_id is None:
                raise BadInput("Choose an env, for example: rltrain algo=ppo env=CartPole-v1")
            spec = EnvSpec(
                id=env_id,
                kwargs=_laid_over(self.kwargs, task.kwargs, self.nested_kwargs),
                max_episode_steps=task.max_episode_steps or self.max_episode_steps,
                wrappers=self.wrappers,
                cost_key=self.cost_key,
                workdir=self.workdir,
            )
            specs.append(spec)
        return specs

    def ids(self) -> list[str]:
        """The id of each env, once."""
        return list(dict.fromkeys(spec.id for spec in self.specs()))

    def is_stock(self) -> bool:
        """Whether the ids, wrappers and opponent name no code of the user's. Imports nothing."""
        names = [spec.entry_point for i in self.ids() if (spec := gym.registry.get(i))]
        names += [env_id for env_id in self.ids() if ":" in env_id]
        has_code = self.wrappers or is_controller(self.opponent or "")
        return not has_code and all(is_stock(str(name)) for name in names)

    def files(self) -> list[Path]:
        """The files of the envs, wrappers and any opponent that are named by a path."""
        names = [*self.ids(), *(wrapper["_target_"] for wrapper in self.wrappers)]
        names.append(self.opponent or "")
        return [file for file in dict.fromkeys(map(env_file, names)) if file]

    def name(self) -> str:
        """A short name for folders and messages."""
        return "+".join(map(short_name, self.ids()))

    def with_overrides(self, overrides: dict[str, Any], nested: str = "merge") -> dict[str, Any]:
        """The section with some keys replaced. Its `kwargs` stay, unless the env is another.

        `nested` is the rule for mappings in `kwargs`, unless the overrides name one.
        """
        section, kwargs = self.model_dump() | overrides, overrides.get("kwargs", {})
        if not isinstance(kwargs, dict):
            return section  # for validation to refuse
        nested = overrides.get("nested_kwargs", nested)
        same_env = "id" not in overrides or absolute_name(str(overrides["id"])) == self.id
        section["kwargs"] = _laid_over(self.kwargs if same_env else {}, kwargs, nested)
        if isinstance(schedule := overrides.get("schedule", {}), dict):
            section["schedule"] = (self.model_dump()["schedule"] if same_env else {}) | schedule
        if "tasks" not in overrides:  # overrides beat the tasks too
            section["tasks"] = [
                task.model_dump()
                | dict.fromkeys(overrides.keys() & {"id", "max_episode_steps"})
                | {"kwargs": _laid_over(self._kwargs_of(task, kwargs), kwargs, nested)}
                for task in self.tasks
            ]
        return section

    def _kwargs_of(self, task: Task, names: Collection[str]) -> dict[str, Any]:
        """The task's own kwargs. Under `replace` they hide the section's, so they need those."""
        shared = {name: value for name, value in self.kwargs.items() if name in names}
        return shared | task.kwargs if self.nested_kwargs == "replace" else task.kwargs


def _laid_over(kwargs: dict[str, Any], over: dict[str, Any], nested: str) -> dict[str, Any]:
    """The one rule by which tasks, `eval.env` and `rltrain eval` change an env's kwargs."""
    return kwargs | over if nested == "replace" else merged(kwargs, over)


def working_in(workdir: str | None, notify: Notify = ignore) -> AbstractContextManager[object]:
    """Make `workdir` the working directory for a while, unless it is so already, or is gone."""
    if workdir is None or Path(workdir) == Path.cwd():
        return nullcontext()
    if not Path(workdir).is_dir():
        notify(f"There is no folder {workdir} (env.workdir), so the env runs in {Path.cwd()}.")
        return nullcontext()
    notify(f"The env runs in {workdir}. For the current folder, add env.workdir=.")
    return chdir(workdir)
