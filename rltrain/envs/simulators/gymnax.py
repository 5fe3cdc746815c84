"""gymnax. `env.kwargs` sets the env's parameters, and any other key goes to its constructor."""

import inspect
from dataclasses import asdict
from typing import Any

from rltrain.envs.simulators.interface import require_task
from rltrain.errors import BadInput, import_extra, suggest

gymnax = import_extra("gymnax", "gymnax")

from rltrain.envs.simulators.on_jax import JaxSimulator, PureEnv, jax, jnp  # noqa: E402

_KEPT_APART = ("final_observation", "terminated", "truncated")


def make(task: str, num_envs: int, device: str, seed: int, **changes: Any) -> JaxSimulator:
    if changes.pop("render_mode", None):
        raise BadInput("gymnax draws no frames that rltrain could film. Leave the video out.")
    require_task(task, gymnax.registered_envs, "gymnax")
    env, params = gymnax.make(task)
    parameters, arguments = asdict(params), inspect.signature(type(env)).parameters
    for key in changes.keys() - {*parameters, *arguments}:
        raise BadInput(
            f"{task} takes no env.kwargs.{key}. {suggest(key, [*parameters, *arguments])}"
        )
    env, params = gymnax.make(task, **{key: x for key, x in changes.items() if key in arguments})
    params = params.replace(**{key: x for key, x in changes.items() if key in parameters})
    return adapt((env, params), num_envs, device)


def adapt(made: Any, num_envs: int, device: str) -> JaxSimulator:
    """`made` is an env, or an env and its parameters."""
    env, params = made if isinstance(made, tuple) else (made, made.default_params)

    def start(key: Any) -> Any:
        obs, state = env.reset(key, params)
        return state, obs

    def step(key: Any, state: Any, action: Any) -> Any:
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        columns = {k: x for k, x in info.items() if k not in _KEPT_APART and jnp.ndim(x) == 0}
        return state, info["final_observation"], reward, terminated, truncated, columns

    _require_true_last_observations(env, params)
    convert = gymnax.environments.spaces.gymnax_space_to_gym_space
    spaces = convert(env.observation_space(params)), convert(env.action_space(params))
    pure = PureEnv(start, step, int(params.max_steps_in_episode), keeps_time=True)
    return JaxSimulator(pure, num_envs, device, spaces)


def _require_true_last_observations(env: Any, params: Any) -> None:
    key = jax.random.PRNGKey(0)
    state, action = env.reset(key, params)[1], env.action_space(params).sample(key)
    obs, _, _, terminated, truncated, info = env.step(key, state, action, params)
    pairs = zip(*map(jax.tree.leaves, (obs, info["final_observation"])), strict=False)
    if not (terminated or truncated or all(jnp.array_equal(*pair) for pair in pairs)):
        raise BadInput(
            "In mid-episode, the env's info['final_observation'] differs from its observation. "
            "A wrapper that changes the one has to change the other too."
        )
