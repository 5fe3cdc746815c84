"""From the `env` section to a vector of envs."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from pydantic import field_validator

from rltrain.envs.vector import SerialEnvs, VectorEnv
from rltrain.errors import BadInput, RunFailure, nearest, suggest
from rltrain.options import Count, Options

_EXTRAS = ("box2d", "mujoco")


class EnvOptions(Options):
    id: str
    num_envs: Count
    kwargs: dict[str, Any]
    max_episode_steps: Count | None
    cost_key: str
    log_keys: list[str]

    @field_validator("id")
    @classmethod
    def _absolute(cls, env_id: str) -> str:
        """A stored config has to work from any folder."""
        file = env_file(env_id)
        return f"{file}:{env_id.rpartition(':')[2]}" if file else env_id


def env_file(env_id: str) -> Path | None:
    """The file that an id of the form `./file.py:Name` names."""
    source = env_id.rpartition(":")[0]
    return Path(source).expanduser().resolve() if source.endswith(".py") else None


def env_name(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def make_envs(options: EnvOptions, notify: Callable[[str], None] = lambda _: None) -> VectorEnv:
    make = env_maker(options)
    return SerialEnvs([make() for _ in range(options.num_envs)], options.cost_key, notify)


def env_maker(options: EnvOptions) -> Callable[[], gym.Env]:
    """Find the env and check its arguments now; the result makes one env for each call."""
    with _blaming_the_env(options.id):
        found = _find(options.id)
        creator = found if callable(found) else _creator_of(gym.spec(found))
    _check_kwargs(creator, options, {} if callable(found) else gym.spec(found).kwargs)

    def make() -> gym.Env:
        limit = options.max_episode_steps
        with _blaming_the_env(options.id):
            if not callable(found):
                # We check observations ourselves, and the stock checker only warns.
                return gym.make(found, limit, disable_env_checker=True, **options.kwargs)
            env = found(**options.kwargs)
        _check_env(env, options.id)
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    return make


def import_module(name: str) -> ModuleType:
    """Import a module that the user named, also from the working directory."""
    if str(Path.cwd()) not in sys.path:  # as under `python -m rltrain`
        sys.path.append(str(Path.cwd()))
    if not all(word.isidentifier() for word in name.split(".")):
        raise BadInput(f"{name} is not a module's name. For a file, write ./file.py:Name.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module
        raise BadInput(f"There is no module {name}. Install it, or check its spelling.") from None


def _find(env_id: str) -> str | Callable[..., Any]:
    """A registered id, or the user's class or factory."""
    source, _, name = env_id.rpartition(":")
    if env_id.endswith(".py"):
        raise BadInput(f"Name the class or factory in the file too: env={env_id}:MyEnv")
    if not source:
        if name not in gym.registry:
            importlib.import_module("ale_py")  # registers the Atari ids
        if name not in gym.registry:
            raise BadInput(_unknown_id(name))
        return name
    file = env_file(env_id)
    module = _import_file(file) if file else import_module(source)
    if callable(getattr(module, name, None)):
        return getattr(module, name)
    if name in gym.registry:
        return name
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    near_id = nearest(name, gym.registry)
    hint = suggest(name, [*own, near_id] if near_id else own)
    raise BadInput(f"{source} has no class, factory or registered env named {name}. {hint}")


def _unknown_id(name: str) -> str:
    versions = [known for known in gym.registry if known.lower().startswith(f"{name.lower()}-v")]
    match = versions[-1] if versions else nearest(name, gym.registry)
    hint = f"Did you mean {match}? " if match else ""
    return f"Unknown env {name}. {hint}For your own, write env=./file.py:Class or env=module:Id."


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise BadInput(f"The env file {file} does not exist. Check the path.")
    name = f"_rltrain_env_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if name not in sys.modules:
        sys.path.append(str(file.parent))  # for the file's own imports
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _creator_of(spec: gym.envs.registration.EnvSpec) -> Callable[..., Any]:
    entry_point = spec.entry_point
    if entry_point is None:
        raise BadInput(f"{spec.id} exists only as a vector env. Name a single env.")
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _check_kwargs(creator: Callable[..., Any], options: EnvOptions, preset: dict[str, Any]) -> None:
    parameters = inspect.signature(creator).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    name = env_name(options.id)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for key in options.kwargs:
            if key not in named:
                raise BadInput(f"{name} takes no env.kwargs.{key}. {suggest(key, named)}")
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in preset | options.kwargs:
            raise BadInput(f"{name} needs the argument {key}. Add env.kwargs.{key}=VALUE.")


def _check_env(env: object, env_id: str) -> None:
    if not isinstance(env, gym.Env):
        raise BadInput(f"{env_id} gave a {type(env).__name__}. It should give a gymnasium.Env.")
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
