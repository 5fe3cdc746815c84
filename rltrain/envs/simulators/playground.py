"""MuJoCo Playground and Brax, whose envs have the same two functions."""

from collections.abc import Mapping
from typing import Any

from rltrain.envs.shipped import choose_headless_opengl
from rltrain.envs.simulators.interface import action_box, configure, require_task, space_of
from rltrain.envs.simulators.on_jax import JaxSimulator, PureEnv, jax, jnp
from rltrain.errors import BadInput, import_extra

_EPISODE_STEPS = 1_000  # Brax's default; a task of Playground's has its own


def make(
    task: str, num_envs: int, device: str, seed: int, render_mode: str = "", **changes: Any
) -> "Playground":
    choose_headless_opengl()
    registry = import_extra("mujoco_playground", "playground").registry
    require_task(task, registry.ALL_ENVS, "Playground")
    config = registry.get_default_config(task)
    config.impl = "jax"  # its own default, Warp, does not repeat exactly
    try:
        configure(config, changes)
    except TypeError as error:
        raise BadInput(f"env.kwargs does not suit {task}: {error}") from None
    return adapt(registry.load(task, config), num_envs, device)


def make_brax(
    task: str,
    num_envs: int,
    device: str,
    seed: int,
    episode_length: int = _EPISODE_STEPS,
    render_mode: str = "",
    **changes: Any,
) -> "Playground":
    choose_headless_opengl()
    envs = import_extra("brax.envs", "playground")
    require_task(task, envs._envs, "Brax")
    return Playground(envs.get_environment(task, **changes), num_envs, device, episode_length)


def adapt(env: Any, num_envs: int, device: str) -> "Playground":
    if hasattr(env, "episode_length"):
        raise BadInput(
            "The env is in Brax's wrappers for training, which hide each episode's last "
            "observation. Return the bare env: rltrain adds the batch, the time limit and resets."
        )
    config = getattr(env, "_config", {})
    if config.get("action_repeat", 1) != 1:
        raise BadInput("Only Brax's wrappers read action_repeat. Raise ctrl_dt instead.")
    return Playground(env, num_envs, device, config.get("episode_length", _EPISODE_STEPS))


class Playground(JaxSimulator):
    def __init__(self, env: Any, count: int, device: str, episode_steps: int) -> None:
        @jax.jit  # so that it is traced once, which takes seconds
        def start(key: Any) -> Any:
            state = env.reset(key)
            return state, _plain(state.obs)

        def step(key: Any, state: Any, action: Any) -> Any:
            state = env.step(state, action)
            metrics = {name: x for name, x in state.metrics.items() if jnp.ndim(x) == 0}
            info = metrics | {"log": metrics}
            return state, _plain(state.obs), state.reward, state.done, jnp.array(False), info

        self.sim, pure = env, PureEnv(start, step, episode_steps, keeps_time=False)
        obs = jax.eval_shape(jax.vmap(start), jax.random.split(jax.random.PRNGKey(0), count))[1]
        spaces = space_of(obs), action_box(env.action_size, 1.0)
        super().__init__(pure, count, device, spaces, render_fps=1 / float(env.dt))

    def render(self) -> Any:
        state = self.first_state()
        return self.sim.render([getattr(state, "pipeline_state", state)])[0]  # that is Brax's


def _plain(obs: Any) -> Any:
    return dict(obs) if isinstance(obs, Mapping) else obs
