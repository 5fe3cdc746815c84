"""Envs that render while they are played."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.envs.layers import Relay
from rltrain.envs.making import make_envs
from rltrain.envs.shipped import choose_headless_opengl
from rltrain.envs.simulators.interface import Simulator
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.atari import native_env
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.video import Window
from rltrain.errors import BadInput, install_hint
from rltrain.system.console import has_display

Screen = Callable[[np.ndarray, float], None]  # takes an RGB frame, and the frames in a second

_USUAL_FPS = 30


class Camera(Relay):
    """Sends the frames of an episode to `screen`, from a single env or a simulator with one env.

    It skips steps of an env that takes many in a second, because rendering is slow.
    """

    screen: Screen | None = None

    def __init__(self, env: Any) -> None:
        self.env, self._shows_the_end = env, not isinstance(env, Simulator)  # which has reset then
        self.steps_per_second = env.metadata.get("render_fps") or _USUAL_FPS
        self._every, self._age = max(int(self.steps_per_second / _USUAL_FPS), 1), 0
        inner = getattr(env, "unwrapped", env)
        if hasattr(inner, "mujoco_renderer") or hasattr(inner, "physics"):
            _require_opengl()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._age = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._age == 0:  # not in reset, which also follows an episode's end
            self._shoot()
        result = self.env.step(action)
        self._age += 1
        if self._shows_the_end if result[2] or result[3] else self._age % self._every == 0:
            self._shoot()
        return result

    def frame(self) -> np.ndarray:
        try:
            frame = np.asarray(self.env.render())
        except gym.error.DependencyNotInstalled as error:
            raise BadInput(f"The env cannot render: {error} {install_hint('video')}") from None
        except Exception as error:
            raise BadInput(
                f"The env's render() raised {error!r}. Mend it, or film no video."
            ) from None
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            raise BadInput(
                "With render_mode='rgb_array', the env's render() should return bytes of shape "
                f"(height, width, 3). It returned {frame.dtype} of shape {frame.shape}."
            )
        return frame[..., :3].astype(np.uint8)

    def _shoot(self) -> None:
        if self.screen:
            self.screen(self.frame(), self.steps_per_second / self._every)


class AtariCamera:
    """ale-py's vector env cannot render, so a twin in full colour plays the same game beside it."""

    screen: Screen | None = None

    def __init__(self, env: Any, options: EnvOptions) -> None:
        look = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
        self._env, (self._twin, own) = env, native_env(options, cores=1, **look)
        self.steps_per_second = 60 / own.frameskip

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: np.ndarray) -> Any:
        self._screens = self._twin.reset(seed=seed)[0]
        return self._env.reset(seed=seed)

    def step(self, actions: np.ndarray) -> Any:
        if self.screen:
            self.screen(self.frame(), self.steps_per_second)
        self._screens = self._twin.step(actions)[0]
        return self._env.step(actions)

    def frame(self) -> np.ndarray:
        return self._screens[0, 0]

    def close(self) -> None:
        self._twin.close()
        self._env.close()


def filmed_envs(
    options: EnvOptions, history: Collection[str], first_seeds: Sequence[int] = ()
) -> tuple[VectorEnv, list[Camera | AtariCamera]]:
    """An env for each task, each behind a camera that has been seen to work."""
    atari, cameras = env_makers(options)[0].atari, list[Camera | AtariCamera]()
    options = _rendering(options, "rgb_array")

    def behind_a_camera(env: Any) -> Any:
        cameras.append(AtariCamera(env, options) if atari else Camera(env))
        return cameras[-1]

    context = EnvContext(first_seeds=first_seeds or range(options.num_envs))
    envs = make_envs(options, torch.device("cpu"), history, wrap=behind_a_camera, context=context)
    try:
        envs.reset(context.first_seeds[: options.num_envs])
        for camera in cameras:
            camera.frame()
    except BaseException:
        envs.close()
        raise
    return envs, cameras


def shown_envs(
    options: EnvOptions, history: Collection[str], first_seeds: Sequence[int] = ()
) -> VectorEnv:
    """Envs that play in their own window, or if they have none, the first of them in ours."""
    if not (has_display() or os.environ.get("SDL_VIDEODRIVER")):
        raise BadInput("render=true opens a window, but there is no display. Use video=true.")
    makers = env_makers(options)
    if all(maker.can_render("human") and not (maker.atari or maker.batched) for maker in makers):
        shown, context = _rendering(options, "human"), EnvContext(first_seeds=first_seeds)
        return make_envs(shown, torch.device("cpu"), history, context=context)
    envs, cameras = filmed_envs(options, history, first_seeds)
    cameras[0].screen = Window()
    return envs


def _rendering(options: EnvOptions, mode: str) -> EnvOptions:
    """The `env` section for one env of each task, in that render mode."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would stand among the results
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # else a server prints a page of ALSA errors
    makers = env_makers(options)
    if makers[0].batched and not makers[0].is_simulator:
        raise BadInput(
            "A vector env cannot be rendered. Name a single env with the same spaces: "
            "eval.env.id=NAME, or for rltrain eval, env=NAME."
        )
    for maker in makers:
        if not (maker.atari or maker.can_render(mode)):
            raise BadInput(
                f"{options.name()} cannot render. It should take render_mode={mode!r}, "
                "and its render() should then return an image."
            )
    kwargs = options.kwargs | ({} if makers[0].atari else {"render_mode": mode})
    in_process = {"num_envs": len(makers), "workers": 0, "isolate": False}
    return options.model_copy(update={"kwargs": kwargs, **in_process})


def _require_opengl() -> None:
    if not choose_headless_opengl():
        raise BadInput(
            "Without a display, MuJoCo renders with EGL or OSMesa, and neither is installed. On "
            "Debian or Ubuntu, run: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"
        )
