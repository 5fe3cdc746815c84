"""Atari games, on ale-py's native vector env."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.config.options import Count, Natural, Options, Share, parse
from rltrain.envs.single import Wrap, unwrapped
from rltrain.envs.spec import EnvOptions, EnvSpec, env_name
from rltrain.envs.vector.columns import mapped
from rltrain.envs.vector.interface import CannotRestore, Core, StepResult
from rltrain.envs.wrappers.sb3_atari import Sb3Atari
from rltrain.errors import BadInput
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.observations import Arrays, Observations, Part

_FIRE_STEPS = 2  # a sticky action could swallow all of one step's frames, 1 time in 256
_OURS = {"clip_rewards", "life_loss_terminates", "sb3_frame_skip"}


class AtariOptions(Options):
    """`env.kwargs`. All but the last three are ale-py's own."""

    repeat_action_probability: Share  # as the id defines it
    full_action_space: bool = False
    frameskip: Count = 4
    noop_max: Natural = 30
    use_fire_reset: bool = True
    grayscale: bool = True
    img_height: Count = 84
    img_width: Count = 84
    clip_rewards: bool = True  # for training only
    life_loss_terminates: bool = True  # likewise
    sb3_frame_skip: Count | None = None  # play as SB3's AtariWrapper with that frame_skip does


def native_env(options: EnvOptions, cores: int, **changes: Any) -> tuple[Any, AtariOptions]:
    from ale_py.vector_env import AtariVectorEnv

    (spec,) = options.specs()
    registered, limit = gym.spec(env_name(spec.id)).kwargs, spec.max_episode_steps
    sticky = {"repeat_action_probability": registered["repeat_action_probability"]}
    own = parse(AtariOptions, sticky | spec.kwargs, "env.kwargs")
    settings = own.model_dump(exclude=_OURS)
    settings |= {"stack_num": options.frame_stack or 4, **changes}
    if own.sb3_frame_skip:
        return _as_in_sb3(spec, options.num_envs, own.sb3_frame_skip, settings), own
    env = AtariVectorEnv(
        registered["game"],
        options.num_envs,
        num_threads=min(options.num_envs, cores),
        max_num_frames_per_episode=limit * own.frameskip if limit else 108_000,
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        reward_clipping=False,
        **settings,
    )
    return env, own


def _as_in_sb3(spec: EnvSpec, count: int, skip: int, settings: dict[str, Any]) -> Any:
    """The native env pools its frames in grey, and SB3 in colour, over the id's own frameskip."""
    from ale_py import ALEInterface, LoggerMode

    ALEInterface.setLoggerMode(LoggerMode.Error)  # else the first game prints a banner
    shape = settings["stack_num"], settings["img_height"], settings["img_width"]
    shape += () if settings["grayscale"] else (3,)
    for_game = "repeat_action_probability", "full_action_space", "frameskip"
    kwargs = {key: settings[key] for key in for_game if key in spec.kwargs}

    def make() -> gym.Env:
        game = gym.make(env_name(spec.id), disable_env_checker=True, **kwargs)
        env = Sb3Atari(game, shape, skip, settings["noop_max"], settings["use_fire_reset"])
        limit = spec.max_episode_steps
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    same_step = gym.vector.AutoresetMode.SAME_STEP
    return gym.vector.SyncVectorEnv([make] * count, autoreset_mode=same_step)


class _Games:
    """One native env. Some games wait for fire before each life, so that is pressed for them."""

    def __init__(self, options: EnvOptions, cores: int, wrap: Wrap = unwrapped) -> None:
        env, self.options = native_env(options, cores)
        self.env, self._lives = wrap(env), np.zeros(options.num_envs, np.int32)
        self._lived = np.zeros(options.num_envs, np.int64)  # steps of the current life
        fires = self.options.use_fire_reset and not self.options.sb3_frame_skip
        names = [action.name for action in env.ale.get_action_set()] if fires else []
        self._fire = names.index("FIRE") if "FIRE" in names else None

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        screens, info = self.env.reset(seed=seeds)
        self._lives, self._lived[:] = info["lives"], 0
        return screens

    def step(self, actions: np.ndarray) -> StepResult:
        return self._result(*self.env.step(self._pressed(actions)))

    def send(self, actions: np.ndarray) -> None:
        """Start a step on the env's own threads. `receive` waits for it."""
        self.env.send(self._pressed(actions))

    def receive(self) -> StepResult:
        return self._result(*self.env.recv())

    def _pressed(self, actions: np.ndarray) -> np.ndarray:
        if self._fire is not None:
            actions = np.where(self._lived < _FIRE_STEPS, self._fire, actions)
        return actions.astype(np.int64)

    def _result(
        self, screens: Any, reward: Any, game_over: Any, truncated: Any, info: Any
    ) -> StepResult:
        ended, last_screens = game_over | truncated, screens
        if ended.any():
            last_screens = screens.copy()
            last_screens[ended] = np.stack(info["final_obs"][ended])
        # After a game's end, the count is already that of the next game.
        lost_life, self._lives = (info["lives"] < self._lives) & ~ended, info["lives"]
        self._lived = np.where(lost_life | ended, 0, self._lived + 1)
        return StepResult(
            next_obs={"obs": last_screens},
            obs={"obs": screens},
            reward=reward.astype(float),
            cost=None,
            terminated=game_over | (lost_life & self.options.life_loss_terminates),
            truncated=truncated,
            last_infos={env: {} for env in np.flatnonzero(ended).tolist()},
            training_reward=np.sign(reward) if self.options.clip_rewards else None,
        )


def joined(results: Sequence[StepResult]) -> StepResult:
    """One result from those of the parts of an `AtariEnvs`."""
    first, *others = results
    if not others:
        return first
    columns = {
        name: mapped(lambda *rows: np.concatenate(rows), *(getattr(x, name) for x in results))
        for name in ("next_obs", "obs", "reward", "terminated", "truncated", "training_reward")
        if getattr(first, name) is not None
    }
    ended = [*first.last_infos, *(len(first.reward) + env for env in others[0].last_infos)]
    return replace(first, **columns, last_infos={env: {} for env in ended})


class AtariEnvs:
    """A `VectorEnv` whose episodes are whole games, and whose rewards are the game's score."""

    absent_rows = False
    doubt: str | None = None

    def __init__(self, options: EnvOptions, cores: int, wrap: Wrap = unwrapped) -> None:
        if options.privileged or options.action_mask not in ("auto", False):
            raise BadInput("Atari has no privileged keys and no action mask. Leave those keys out.")
        if options.schedule:
            raise BadInput("Atari's vector env has no attributes for env.schedule. Leave it out.")
        self.core: Core = self
        self._options, self._cores, games = options, cores, _Games(options, cores, wrap)
        self.parts = [(slice(None), games)]  # each with its rows
        self.count, self.device = options.num_envs, None
        self.can_split = not games.options.sb3_frame_skip
        shape = list(games.env.single_observation_space.shape)
        screen = Part(
            path=[], kind="image", shape=shape, dtype="uint8", brightest=255, stack=shape[0]
        )
        self.observations = Observations(parts={"obs": screen})
        self.actions = describe_actions(games.env.single_action_space)

    def split(self) -> None:
        """Make its games anew, as two `parts` that can step apart. Call it before `reset`."""
        self.close()
        self.parts = []
        for first, end in pairwise([0, self.count // 2, self.count]):
            own = self._options.model_copy(update={"num_envs": end - first})
            self.parts.append((slice(first, end), _Games(own, self._cores)))

    def reset(self, seeds: Sequence[int]) -> Arrays:
        own = np.resize(seeds, self.count) % 2**31
        return {"obs": np.concatenate([games.reset(own[rows]) for rows, games in self.parts])}

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        return joined([games.step(actions[rows]) for rows, games in self.parts])

    def advance(self, progress: float) -> None:
        """It has no schedule."""

    def rewind(self) -> None:
        """Its games do not depend on earlier ones."""

    def arrays(self) -> Arrays:
        return {}

    def state_dict(self) -> dict[str, Any]:
        raise CannotRestore("ale-py's vector env has no state to save")

    def restore(self, state: dict[str, Any]) -> Arrays:
        raise CannotRestore("ale-py's vector env has no state to save")

    def close(self) -> None:
        for _, games in self.parts:
            games.env.close()
