"""From the `env` section to a vector of envs."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import torch
from gymnasium.envs.registration import load_env_creator

from rltrain.envs.batched import BatchedEnvs
from rltrain.envs.finding import find_env
from rltrain.envs.reset_probe import probe
from rltrain.envs.spec import EnvOptions, EnvSpec, env_name
from rltrain.envs.tasks import TaskEnvs
from rltrain.envs.vector import SerialEnvs, VectorEnv
from rltrain.errors import BadInput, RunFailure, suggest

_EXTRAS = ("box2d", "mujoco")


def make_envs(
    options: EnvOptions,
    device: torch.device,
    notify: Callable[[str], None] = lambda notice: None,
    try_first: bool = False,
) -> VectorEnv:
    """`device` and `try_first` are for a batched env."""
    makers = env_makers(options)
    reading = options.cost_key, options.privileged, notify
    if makers[0].batched:
        env = makers[0].make(num_envs=options.num_envs, device=str(device))
        batched = BatchedEnvs(env, options.num_envs, *reading)
        if try_first:
            probe(batched)
        return batched

    count = math.ceil(options.num_envs / len(makers)) * len(makers)
    if count != options.num_envs:
        notify(f"env.num_envs is raised to {count}, so that each task has as many.")
    envs = [makers[index % len(makers)].make() for index in range(count)]
    for task, env in enumerate(envs[: len(makers)]):
        for name in ("observation_space", "action_space"):
            if getattr(env, name) != getattr(envs[0], name):
                raise BadInput(
                    f"Tasks need equal spaces, but task 0 has the {name} {getattr(envs[0], name)} "
                    f"and task {task} has {getattr(env, name)}. Wrap them to match."
                )
    serial = SerialEnvs(envs, *reading)
    return TaskEnvs(serial, len(makers)) if len(makers) > 1 else serial


def env_makers(options: EnvOptions) -> list["EnvMaker"]:
    makers = [EnvMaker(spec) for spec in options.specs()]
    if len(makers) > 1 and any(maker.batched for maker in makers):
        raise BadInput("env.tasks takes single envs, not vector envs. Name one env for each task.")
    return makers


class EnvMaker:
    """Finds an env and checks its arguments, without making it yet."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        with _blaming_the_env(spec.id):
            self._found = found = find_env(spec.id)
            creator = found if callable(found) else _creator_of(gym.spec(found))
        self.batched = callable(found) and "num_envs" in inspect.signature(creator).parameters
        supplied = set() if callable(found) else set(gym.spec(found).kwargs)
        if self.batched:
            supplied = {"num_envs", "device"}
            if supplied & set(spec.kwargs) or spec.max_episode_steps:
                raise BadInput(
                    "A vector env gets num_envs from env.num_envs and device from "
                    "device.inference, and keeps its own time limit. Leave out those env.kwargs "
                    "and env.max_episode_steps."
                )
        _check_kwargs(creator, spec, supplied)

    def make(self, **batch: Any) -> Any:
        spec, found = self._spec.model_copy(deep=True), self._found  # an env may change its kwargs
        with _blaming_the_env(spec.id):
            if not callable(found):
                # We check observations ourselves, and the stock checker only warns.
                limit = spec.max_episode_steps
                return gym.make(found, limit, disable_env_checker=True, **spec.kwargs)
            parameters = inspect.signature(found).parameters.values()
            if not any(p.name == "device" or p.kind is p.VAR_KEYWORD for p in parameters):
                batch.pop("device", None)
            env = found(**batch, **spec.kwargs)
        if not self.batched:
            _check_env(env, spec.id)
        return (
            gym.wrappers.TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env
        )


def _creator_of(spec: gym.envs.registration.EnvSpec) -> Callable[..., Any]:
    entry_point = spec.entry_point
    if entry_point is None:
        raise BadInput(f"{spec.id} exists only as a vector env. Name a single env.")
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _check_kwargs(creator: Callable[..., Any], spec: EnvSpec, supplied: set[str]) -> None:
    parameters = inspect.signature(creator).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    name = env_name(spec.id)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for key in spec.kwargs:
            if key not in named:
                raise BadInput(f"{name} takes no env.kwargs.{key}. {suggest(key, named)}")
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in {*supplied, *spec.kwargs}:
            raise BadInput(f"{name} needs the argument {key}. Add env.kwargs.{key}=VALUE.")


def _check_env(env: object, env_id: str) -> None:
    if not isinstance(env, gym.Env):
        raise BadInput(
            f"{env_id} gave a {type(env).__name__}. It should give a gymnasium.Env, "
            "or take num_envs and give a vector env."
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise BadInput(f"{env_id} has no {name}. Set it to a gymnasium space in __init__.")


@contextmanager
def _blaming_the_env(env_id: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except gym.error.DependencyNotInstalled as error:
        for extra in _EXTRAS:
            if extra in str(error).lower():
                raise BadInput(
                    f'{env_id} needs the {extra} extra. Run: pip install "gymnasium[{extra}]"'
                ) from None
        raise BadInput(f"{env_id} needs another package: {error}") from None
    except Exception as error:
        raise RunFailure(f"The env {env_id} raised an error while it was being made.") from error
