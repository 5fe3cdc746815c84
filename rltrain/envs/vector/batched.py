"""A vector env that steps all of its envs itself, and may work on torch tensors."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rltrain.data.episodes import ManyEnds
from rltrain.envs.logged import BatchLog
from rltrain.envs.restore import own_state
from rltrain.envs.restore.checksums import doubt_about, state_checksums
from rltrain.envs.schedule import ScheduledAttributes
from rltrain.envs.simulators.interface import Simulator
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector import columns
from rltrain.envs.vector.batch_reader import BatchReader, Info
from rltrain.envs.vector.foreign import autoreset_mode
from rltrain.envs.vector.interface import (
    ENV_ERRORS,
    CannotRestore,
    Core,
    StepResult,
    random_actions,
)
from rltrain.errors import BadInput, EnvFailure, Notify, RunFailure
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations, with_choice
from rltrain.spaces.observations import MASK, Arrays

_ANY_SEED = -1
_MOST_ALL_LISTED, _LISTED = 256, 64  # envs: of more than the first, the second have episodes listed
NO_FINAL_OBS = (
    "The vector env truncated an episode without info['final_obs']. "
    "Put the observations from before the reset there: training bootstraps from them. "
    "If it cannot give them, say so with metadata = {'final_obs': False}."
)
_WITHOUT_FINAL_OBS = "The env does not give an episode's last observation, so {}."
_BOOTSTRAPS = "a time-out bootstraps from the observation before it, as in rsl_rl"
_LEAVES_OUT = "the step that ends in a time-out stays out of the replay"


class BatchedEnvs:
    """A `VectorEnv`. If the env gives tensors, observations and actions stay tensors.

    Rewards, flags and info are read to the host together, once a step, for the episodes' scores.
    """

    def __init__(self, env: Any, options: EnvOptions, context: EnvContext, notify: Notify) -> None:
        for name in ("single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise BadInput(f"The vector env has no {name}. Set it to one env's space.")
        self.env, self._cost_key, self.count = env, options.cost_key, options.num_envs
        self._context, self._seed_bits = context, options.seed_bits
        self.core: Core = self
        self._log = BatchLog(options.log_keys, self.count)
        self.doubt: str | None = None
        self.metadata: Info = getattr(env, "metadata", {})
        self.is_simulator = isinstance(env, Simulator) or bool(self.metadata.get("only_one"))
        self._notify, self.staggers = notify, options.stagger
        privileged = options.privileged or self.metadata.get("privileged", ())
        self.actions = describe_actions(env.single_action_space)
        space = env.single_observation_space
        shown = describe_observations(space, notify, privileged, sets=options.sets)
        shown = with_choice(shown, self.actions, options.action_of)
        if any(part.needs_padding for part in shown.parts.values()):
            raise BadInput(
                "A vector env has to give each part as one array, not as a Sequence or a Graph. "
                "Pad it and name its mask in env.sets, or name a factory that makes one env."
            )
        self.declares_same_step = autoreset_mode(env) == AutoresetMode.SAME_STEP
        self.resets_late = self.absent_rows = autoreset_mode(env) == AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(self.count, bool)  # those that spend the next step on a reset
        self._leaves_out_time_outs = False
        self._is_listed: np.ndarray | None = None  # None if every env's episodes are
        self._scheduled = ScheduledAttributes(env, options.schedule)
        self._first_state: dict[str, Any] | None = None
        self.advance(self._context.progress)
        self.first_seed = next(iter(self._context.first_seeds), 0)
        raw, info = self._reset(self.first_seed)
        self.reader = BatchReader(env, options, shown, self.actions, raw, info)
        self.observations, self.device = self.reader.observations, self.reader.device
        self.obs = self.reader.observe(raw, info)
        self.reader.check_masks()
        self._unplayed: int | None = self.first_seed  # the seed of episodes that have just begun

    def prepare_for_training(self, has_replay: bool) -> None:
        """Call it before anything reads `absent_rows`."""
        self._leaves_out_time_outs = has_replay and self.metadata.get("final_obs") is False
        self.absent_rows |= self._leaves_out_time_outs
        if self.count > _MOST_ALL_LISTED and not self._context.needs_cost:  # that learns from them
            listed = np.arange(_LISTED) * self.count // _LISTED
            self._is_listed = np.isin(np.arange(self.count), listed)

    def stagger(self, seed: int) -> None:
        """Shorten the episodes that have just begun, each by a random share."""
        self.env.stagger(np.random.default_rng(seed).random(self.count))

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start all episodes from the first seed, unless they have only just started."""
        if self._unplayed not in (seeds[0], _ANY_SEED):
            if self._resetting.any() and getattr(self.env, "leaves_autoreset", False):
                obs = self.reader.observe(*self._reset(seeds[0]))  # a step from here uses it up
                self.step_unchecked(random_actions(self, obs, np.random.default_rng(0)))
            self.obs, self._unplayed = self.reader.observe(*self._reset(seeds[0])), seeds[0]
        return self.obs

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        """Step every env, whatever `only` says."""
        before, (result, has_final_obs) = self.obs, self.step_unchecked(actions, only is not None)
        guessed = result.truncated & ~result.terminated & (not has_final_obs)
        if guessed.any():
            if self.metadata.get("final_obs") is not False:
                raise RunFailure(NO_FINAL_OBS)
            result.next_obs, result.guessed = (
                self.reader.with_rows(before, result.obs, guessed),
                guessed,
            )
            if only is None:
                how = _LEAVES_OUT if self._leaves_out_time_outs else _BOOTSTRAPS
                self._notify(_WITHOUT_FINAL_OBS.format(how))
        if self._leaves_out_time_outs:
            result.present = ~guessed if result.present is None else result.present & ~guessed
        all_restarted = len(result.last_infos) == self.count and not self.resets_late
        if only is not None and all_restarted and self._seed_bits < 32 and not self.is_simulator:
            self._unplayed = _ANY_SEED  # an evaluation plays these, and skips none by a reset
        return result

    def advance(self, progress: float) -> None:
        """Move the schedule. The env resets itself, so its attributes change at once."""
        self._scheduled.set(progress)

    def rewind(self) -> None:
        """Go back to the env's first state, if it offers one."""
        if self._unplayed == _ANY_SEED or own_state.is_offered(self.env):
            self._unplayed = None
        with suppress(CannotRestore):
            if self._first_state is None:
                self._first_state = copy.deepcopy(self._own_state())
            else:
                self._load(copy.deepcopy(self._first_state))

    def state_dict(self) -> dict[str, Any]:
        return self._own_state() | {
            "checksums": [state_checksums(self.env)],
            "totals": self._log.totals,
        }

    def restore(self, state: dict[str, Any]) -> Arrays:
        """Load the env's own state. Sets `doubt` if anything in it may not have come back."""
        self._load(state)
        if self.metadata.get("whole_state") is False:
            kept = ", ".join(state["env"]) if isinstance(state["env"], dict) else "state_dict()"
            raise CannotRestore(f"only a curriculum can be saved from it (here: {kept or 'none'})")
        self._log.totals = state["totals"]
        self.doubt = doubt_about(state["checksums"], [state_checksums(self.env)])
        self.doubt = self.metadata.get("doubt", self.doubt)
        return self.obs

    def arrays(self) -> Arrays:
        return self.obs

    def _own_state(self) -> dict[str, Any]:
        if not own_state.is_offered(self.env):
            raise CannotRestore("the vector env has no state_dict() and load_state_dict()")
        with own_state.calling("state_dict"):
            return {"env": self.env.state_dict(), "obs": self.obs, "resetting": self._resetting}

    def _load(self, state: dict[str, Any]) -> None:
        with own_state.calling("load_state_dict"):
            self.env.load_state_dict(state["env"])
        parts = self.observations.parts
        self.obs = {key: self.reader.as_ours(state["obs"][key], parts[key].dtype) for key in parts}
        self._resetting = state["resetting"]
        self._unplayed = None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _reset(self, seed: int) -> Any:
        if self._seed_bits < 32:  # a vector env may add each env's number to it
            seed %= 2**self._seed_bits - self.count
        self._resetting = np.zeros(self.count, bool)
        self._log.clear()
        try:
            result = self.env.reset(seed=seed)
        except BadInput:  # from an adapter
            raise
        except ENV_ERRORS as error:
            raise EnvFailure("The vector env raised an error in reset().") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise BadInput("The vector env's reset() should return (observations, info).")
        return result

    def step_unchecked(self, actions: Any, lists_all: bool = True) -> tuple[StepResult, bool]:
        """The result, and whether the env gave `final_obs`."""
        actions = self.reader.nested(actions)
        try:
            returned = self.env.step(actions)
        except BadInput:  # from an adapter
            raise
        except ENV_ERRORS as error:
            raise EnvFailure("The vector env raised an error in step().") from error
        is_five = isinstance(returned, tuple) and len(returned) == 5
        if not (is_five and isinstance(returned[4], Mapping)):
            raise BadInput(
                "The vector env's step() should return "
                "(observations, rewards, terminated, truncated, info)."
            )
        raw, *_, info = returned
        obs, final = self.reader.observe(raw, info), columns.final_obs(info)
        reward, terminated, truncated, info = self.reader.on_the_host(returned[1:])
        result = self.result_of(obs, reward, terminated, truncated, info, lists_all)
        if final is not None and (ended := result.terminated | result.truncated).any():
            result.next_obs = self.reader.with_final_rows(obs, final, ended)
        return result, final is not None or self.resets_late

    def result_of(
        self,
        obs: Arrays,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Info,
        lists_all: bool = False,
    ) -> StepResult:
        """Count a step that has left the env at `obs`, which also stands in for `next_obs`."""
        self.reader.check_masks()
        terminated = self.reader.column("terminated", terminated, bool)
        truncated = self.reader.column("truncated", truncated, bool)
        ended, many_ends = (terminated | truncated) & ~self._resetting, None
        if self._is_listed is not None and not lists_all and ended.any():
            many_ends = ManyEnds(ended, self._is_listed, columns.successes(info, self.count))
            ended = ended & self._is_listed
        self.obs, self._unplayed = obs, None
        last_infos = columns.last_infos(info, np.flatnonzero(ended).tolist(), self.count)
        result = StepResult(
            next_obs=obs,
            obs=obs,
            reward=self.reader.column("reward", reward, float),
            cost=self._cost(info, last_infos),
            terminated=terminated,
            truncated=truncated,
            last_infos=last_infos,
            many_ends=many_ends,
            log=columns.logged(info),
        )
        if self.resets_late:
            self._mark_resets(result)
        self._log.read(info, result)
        return result

    def _mark_resets(self, result: StepResult) -> None:
        """The step after an episode's end only resets that env, so nothing may count it."""
        absent, result.present = self._resetting, ~self._resetting
        result.reward[absent], result.terminated[absent], result.truncated[absent] = 0, 0, 0
        if result.cost is not None:
            result.cost[absent] = 0
        self._resetting = result.terminated | result.truncated
        if MASK in result.obs and self._resetting.any():  # the next action there is thrown away
            result.obs = self.obs = result.obs | {
                MASK: self.reader.as_ours(result.obs[MASK], "bool")
            }
            result.obs[MASK][np.flatnonzero(self._resetting).tolist()] = True

    def _cost(self, info: Info, last_infos: dict[int, dict[str, Any]]) -> np.ndarray | None:
        """For an env that has just been reset, `info` may already be of its new episode."""
        key = self._cost_key
        at_ends = {env: last[key] for env, last in last_infos.items() if key in last}
        if key not in info and not at_ends:
            return None
        cost = columns.costs(info.get(key, np.zeros(self.count)), at_ends, self.count)
        if cost is None and self._context.needs_cost:
            raise BadInput(f"The vector env's {key} should be a number for each env.")
        return cost
