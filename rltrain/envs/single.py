"""Makes single envs. Env workers use this, so it does not import torch."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from rltrain.envs import shipped
from rltrain.envs.finding import find_env, is_in_process_only
from rltrain.envs.mujoco_log import print_mujoco_warnings
from rltrain.envs.spec import EnvOptions, EnvSpec, env_name
from rltrain.envs.user_code import find_target, invoke
from rltrain.envs.vector.serial import SerialEnvs
from rltrain.envs.wrappers.adapters import OLD_API, FreshWorld, StandardStep
from rltrain.errors import BadInput, RunFailure, suggest

_EXTRAS = ("box2d", "mujoco")


Wrap = Callable[[Any], Any]  # puts something around a single or a vector env, to watch it


def unwrapped(env: Any) -> Any:
    return env


def make_serial(
    options: EnvOptions, numbers: range, notify: Callable[[str], None], wrap: Wrap = unwrapped
) -> SerialEnvs:
    """Some of a run's envs. Env i plays task `i % tasks`."""
    makers = env_makers(options)
    envs = [wrap(makers[number % len(makers)].make()) for number in numbers]
    for number, env in zip(numbers, envs[: len(makers)], strict=False):
        for name in ("observation_space", "action_space"):
            if number != numbers[0] and getattr(env, name) != getattr(envs[0], name):
                raise BadInput(
                    f"Tasks need equal spaces, but task {numbers[0] % len(makers)} has the {name} "
                    f"{getattr(envs[0], name)} and task {number % len(makers)} has "
                    f"{getattr(env, name)}. Wrap them to match."
                )
    reading = options.cost_key, options.privileged, options.action_mask
    serial = SerialEnvs(envs, *reading, notify, numbers[0])
    for env in envs[1 : len(makers)]:
        if SerialEnvs([env], *reading).observations != serial.observations:
            raise BadInput(
                "Only some tasks have an action mask. Give each of them one, or set "
                "env.action_mask=false."
            )
    return serial


def env_makers(options: EnvOptions) -> list["EnvMaker"]:
    makers = [EnvMaker(spec) for spec in options.specs()]
    if any(maker.batched or maker.atari for maker in makers):
        kind = "a vector env" if any(maker.batched for maker in makers) else "Atari's vector env"
        if len(makers) > 1:
            raise BadInput(
                f"env.tasks takes single envs, not {kind}. Name a factory for each task."
            )
        if options.wrappers or options.workers not in ("auto", 0):
            raise BadInput(
                f"env.wrappers and env.workers are for single envs, not for {kind}. Leave them "
                "out, or name a factory that makes one env: env=./file.py:make_env"
            )
    if options.workers not in ("auto", 0) and any(map(is_in_process_only, options.ids())):
        raise BadInput(
            "env.workers needs an env that other processes can import. Define it at the top level "
            "of a module, or leave env.workers out."
        )
    return makers


class EnvMaker:
    """Finds an env and checks its arguments, without making it yet."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        shipped.register()
        for wrapper in spec.wrappers:
            find_target(wrapper)
        with _blaming_the_env(spec.id):
            self._found = found = find_env(spec.id)
            creator = found if callable(found) else _creator_of(gym.spec(found))
        self._creator = creator
        self.batched = callable(found) and "num_envs" in inspect.signature(creator).parameters
        self.atari = not callable(found) and _is_atari(gym.spec(found), spec)
        if self.atari:
            return  # its arguments are those of the vector env, which checks them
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

    def can_render(self, mode: str) -> bool:
        """A factory declares no modes, so it counts as able if it takes one."""
        modes = getattr(self._creator, "metadata", {}).get("render_modes")
        return _takes(self._creator, "render_mode") and (not modes or mode in modes)

    def make(self, **batch: Any) -> Any:
        spec, found = self._spec.model_copy(deep=True), self._found  # an env may change its kwargs
        print_mujoco_warnings()
        with _blaming_the_env(spec.id):
            if callable(found):
                if not _takes(found, "device"):
                    batch.pop("device", None)
                env, limit = found(**batch, **spec.kwargs), spec.max_episode_steps
            else:
                # The stock checker only warns, and the stock time limit fails on six values.
                env = gym.make(found, max_episode_steps=-1, disable_env_checker=True, **spec.kwargs)
                limit = spec.max_episode_steps or gym.spec(found).max_episode_steps
        return env if self.batched else _wrapped(env, spec, limit)


def _takes(creator: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(creator).parameters.values()
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)


def _wrapped(env: Any, spec: EnvSpec, limit: int | None) -> gym.Env:
    _check_env(env, spec.id)
    env = StandardStep(env, spec.cost_key)
    if any(kind.__name__ == "BipedalWalker" for kind in type(env.unwrapped).__mro__):
        env = FreshWorld(env)
    if limit:
        env = gym.wrappers.TimeLimit(env, limit)
    for wrapper in spec.wrappers:
        env = invoke(wrapper, env)
        _check_env(env, wrapper["_target_"])
    return env


def _is_atari(registered: gym.envs.registration.EnvSpec, spec: EnvSpec) -> bool:
    shows_ram = (registered.kwargs | spec.kwargs).get("obs_type") == "ram"
    return str(registered.entry_point).startswith("ale_py.") and not shows_ram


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
    if any(kind.__module__ == "gym.core" for kind in type(env).__mro__):
        raise BadInput(f"{env_id} is an env of the package gym. {OLD_API}")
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
