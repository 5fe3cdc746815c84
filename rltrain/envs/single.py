"""Makes single envs. Env workers use this, so it does not import torch."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from rltrain.config.references import resolved
from rltrain.envs import shipped, simulators
from rltrain.envs.agents.adapter import AdapterFactory
from rltrain.envs.agents.drivers import is_game
from rltrain.envs.checks.normalizers import check_normalizers
from rltrain.envs.finding import find_env
from rltrain.envs.layers import accepts, is_stock, module_of
from rltrain.envs.logged import LoggedInfo
from rltrain.envs.spec import EnvContext, EnvOptions, EnvSpec, env_name, working_in
from rltrain.envs.user_code import as_declared, find_target, invoke
from rltrain.envs.vector.interface import TooManyInstances
from rltrain.envs.vector.serial import SerialEnvs
from rltrain.envs.wrappers.adapters import OLD_API, FreshWorld, StandardStep, reset_takes
from rltrain.errors import BadInput, Notify, RunFailure, ignore, suggest

_EXTRAS = ("box2d", "mujoco")
_LIBRARIES = ("gymnasium.", "envpool.")  # whose factories of vector envs take `**kwargs`


Wrap = Callable[[Any], Any]  # puts something around a single or a vector env, to watch it


def unwrapped(env: Any) -> Any:
    return env


def make_serial(
    options: EnvOptions,
    numbers: range,
    notify: Notify = ignore,
    wrap: Wrap = unwrapped,
    context: EnvContext | None = None,
) -> SerialEnvs:
    """Some of a run's envs. Env i plays task `i % tasks`."""
    makers, envs = env_makers(options), list[gym.Env]()
    adapters = AdapterFactory(options, context, notify)

    def make(number: int) -> gym.Env:
        env = makers[number % len(makers)].make()
        if is_game(env):
            with _blaming_the_env(options.name()):
                return adapters.adapt(env, number)
        cap = context.length_cap if context else None
        return LoggedInfo(env, options.log_keys, cap) if options.log_keys else env

    with ExitStack() as cleanup:
        for position, number in enumerate(numbers):
            try:
                env = make(number)
            except RunFailure as error:
                if position < len(makers):
                    raise
                raise TooManyInstances.after(repr(error.__cause__)) from None
            cleanup.callback(env.close)
            if position < len(makers):
                check_normalizers(env, options, notify)
            envs.append(wrap(env))
        _check_tasks(envs[: len(makers)], numbers, len(makers))
        if adapters.game:  # its adapter reads the masks
            options = options.model_copy(update={"action_mask": False})
        make_again = make if wrap is unwrapped else None
        serial = SerialEnvs(envs, options, context, notify, numbers[0], make_again)
        cleanup.pop_all()
    return serial


def _check_tasks(envs: list[gym.Env], numbers: range, tasks: int) -> None:
    for number, env in zip(numbers, envs, strict=False):
        for name in ("observation_space", "action_space"):
            if number != numbers[0] and getattr(env, name) != getattr(envs[0], name):
                raise BadInput(
                    f"Tasks need equal spaces, but task {numbers[0] % tasks} has the {name} "
                    f"{getattr(envs[0], name)} and task {number % tasks} has "
                    f"{getattr(env, name)}. Wrap them to match."
                )


def env_makers(options: EnvOptions) -> list["EnvMaker"]:
    """A maker for each task, after checking that the section's other keys suit them."""
    makers = [EnvMaker(spec) for spec in options.specs()]
    if any(maker.batched or maker.atari for maker in makers):
        kind = "a vector env" if any(maker.batched for maker in makers) else "Atari's vector env"
        if len(makers) > 1:
            raise BadInput(
                f"env.tasks takes single envs, not {kind}. Name a factory for each task."
            )
        if options.wrappers or options.workers not in ("auto", 0) or options.isolate is True:
            raise BadInput(
                f"env.wrappers, env.workers and env.isolate are for single envs, not for {kind}. "
                "Leave them out, or name a factory that makes one env: env=./file.py:make_env"
            )
    return makers


class EnvMaker:
    """Finds an env and checks its arguments, without making it yet."""

    def __init__(self, spec: EnvSpec) -> None:
        arguments = resolved({"kwargs": spec.kwargs, "wrappers": spec.wrappers}, "env")
        spec = spec.model_copy(update=arguments)
        self._spec = spec
        shipped.register()
        with working_in(spec.workdir):
            wrappers = [find_target(wrapper) for wrapper in spec.wrappers]
            with _blaming_the_env(spec.id):
                self._found = found = find_env(spec.id)
                creator = found if callable(found) else _creator_of(gym.spec(found))
        self._creator = creator
        self.stock = is_stock(module_of(creator)) and all(
            module_of(wrapper).startswith("gymnasium.") for wrapper in wrappers
        )
        self._count_key = _count_key(creator, spec) if callable(found) else None
        self.batched = self._count_key is not None
        self.is_simulator = simulators.family_of(spec.id) is not None
        self.atari = not callable(found) and _is_atari(gym.spec(found), spec)
        if self.atari:
            return  # its arguments are those of the vector env, which checks them
        supplied = set() if callable(found) else set(gym.spec(found).kwargs)
        if self.batched:
            supplied = {self._count_key or "num_envs", "device"}
            if supplied & set(spec.kwargs) or spec.max_episode_steps:
                raise BadInput(
                    "A vector env gets num_envs from env.num_envs and device from "
                    "device.inference, and keeps its own time limit. Leave out those env.kwargs "
                    "and env.max_episode_steps."
                )
        _check_kwargs(creator, spec, supplied | ({"seed"} if self.is_simulator else set()))

    def can_render(self, mode: str) -> bool:
        """A factory declares no modes, so it counts as able if it takes one."""
        modes = getattr(self._creator, "metadata", {}).get("render_modes")
        return accepts(self._creator, "render_mode") and (not modes or mode in modes)

    def takes_seed(self) -> bool:
        """Whether the factory of a vector env can be given a seed, which the user has not set."""
        return accepts(self._creator, "seed") and "seed" not in self._spec.kwargs

    def make(self, **batch: Any) -> Any:
        """A single env in its wrappers, or with `num_envs` and `device` a vector env."""
        spec, found = self._spec.model_copy(deep=True), self._found  # an env may change its kwargs
        kwargs = as_declared(self._creator, spec.kwargs)
        size = batch.get("num_envs", 1), batch.get("device", "cpu")
        shipped.print_mujoco_warnings()
        with _blaming_the_env(spec.id):
            if callable(found):
                # These two would hand it on to their envs.
                if not accepts(found, "device") or module_of(found).startswith(_LIBRARIES):
                    batch.pop("device", None)
                if self._count_key and "num_envs" in batch:
                    batch[self._count_key] = batch.pop("num_envs")
                env, limit = found(**batch, **kwargs), spec.max_episode_steps
            else:
                # The stock checker only warns, and the stock time limit fails on six values.
                env = gym.make(found, max_episode_steps=-1, disable_env_checker=True, **kwargs)
                limit = spec.max_episode_steps or gym.spec(found).max_episode_steps
            if self.batched:
                return simulators.adapted(env, *size)
        return _wrapped(env, spec, limit)


def _count_key(creator: Callable[..., Any], spec: EnvSpec) -> str | None:
    """The argument by which a factory of a vector env takes the number of envs."""
    parameters = inspect.signature(creator).parameters
    if "num_envs" in parameters or module_of(creator).startswith("envpool."):
        return "num_envs"
    return "n_envs" if "n_envs" in parameters and "n_envs" not in spec.kwargs else None


def _wrapped(env: Any, spec: EnvSpec, limit: int | None) -> gym.Env:
    wrappers, name = list(spec.wrappers), spec.id
    while wrappers and _needs_an_adapter(env):  # which then goes inside the time limit
        name, env = wrappers[0]["_target_"], invoke(wrappers.pop(0), env)
    if is_game(env):  # it has all its wrappers by now
        return env
    _check_env(env, name)
    env = StandardStep(env, spec.cost_key)
    if any(kind.__name__ == "BipedalWalker" for kind in type(env.unwrapped).__mro__):
        env = FreshWorld(env)
    if limit:
        env = gym.wrappers.TimeLimit(env, limit)
    for wrapper in wrappers:
        env = invoke(wrapper, env)
        _check_env(env, wrapper["_target_"])
        if not reset_takes(env, "options"):  # the next wrapper may pass them
            env = StandardStep(env, spec.cost_key)
    return env


def _needs_an_adapter(env: Any) -> bool:
    return hasattr(env, "reset") and not (isinstance(env, gym.Env) and reset_takes(env, "seed"))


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
            f"{env_id} gave a {type(env).__name__}. It should give a gymnasium.Env or a "
            "PettingZoo env, or take num_envs and give a vector env or a simulator's env."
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
        message = f"The env {env_id} raised an error while it was being made."
        missing = error.filename if isinstance(error, FileNotFoundError) else None
        if isinstance(missing, str) and not Path(missing).is_absolute():
            message += f" It looked in {Path.cwd()}; env.workdir=FOLDER names another folder."
        raise RunFailure(message) from error
