"""A user's own controller as a player: a function, or a class with `act` and perhaps `reset`."""

import copy
import inspect
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrain.envs.agents.rows import games_of
from rltrain.envs.agents.seating import Player
from rltrain.envs.spec import RANDOM, env_file
from rltrain.envs.user_code import find_target
from rltrain.envs.vector.interface import ENV_ERRORS, CannotRestore, VectorEnv
from rltrain.errors import BadInput, Notify, RunFailure
from rltrain.policy.attributes import load_attributes, saved_attributes
from rltrain.spaces.actions import Actions
from rltrain.spaces.agents import Roster
from rltrain.spaces.observations import MASK, TASK, Arrays, Observations
from rltrain.spaces.raw import WrongAction, checked_action, clipped, raw_observation

_OFFERED = "agent", "task", "action_mask"  # keywords that a controller gets if it names them
_ROUNDING = 1e-6  # a float32 bound is that far from the number that the user wrote


def find_controller(name: str) -> Any:
    """Import `./file.py:Name` or `package.module:Name`, and check that it can act."""
    if (file := env_file(name)) and not file.is_file():
        raise BadInput(f"The controller's file {file} does not exist. Check the path.")
    found: Any = find_target({"_target_": name})
    if isinstance(found, type) and not callable(getattr(found, "act", None)):
        raise BadInput(f"The controller {name} is a class, so it needs a method act(obs).")
    return found


class Controller(Player):
    """Asks the controller `name` for each seat's action. Every seat has an instance of its own."""

    def __init__(
        self,
        name: str,
        observations: Observations,
        actions: Actions,
        roster: Roster | None,
        notify: Notify,
        seats_per_game: int = 1,
    ) -> None:
        super().__init__(actions)
        self._name, self._found, self._notify = name, find_controller(name), notify
        self._roster, self._seats_per_game = roster, seats_per_game
        self._frames = max(part.stack for part in observations.parts.values())
        # For each agent: its parts, its actions, and its entries of the mask.
        self._views: list[Any] = [(observations.parts, actions, slice(None))]
        if roster:
            self._views = [
                (
                    {
                        key: part.stacked(self._frames) if self._frames and key != MASK else part
                        for key, part in role.parts.items()
                    },
                    role.actions,
                    role.mask_in(actions),
                )
                for role in roster.roles_by_agent()
            ]
        self._instances: dict[tuple[int, int], Any] = {}  # by the seat, and the agent in it
        self._steps: dict[int, int] = {}  # that each seat has taken in its episode
        self._has_clipped = False
        self._is_made_for_an_agent = self._check_constructor()
        self._keywords = self._wanted_keywords(observations)

    def begin(self, game: int, generator: np.random.Generator | None = None) -> None:
        for seat in range(game * self._seats_per_game, (game + 1) * self._seats_per_game):
            self._steps.pop(seat, None)

    def rewind(self) -> None:
        self._instances, self._steps = {}, {}

    def act(
        self,
        seats: np.ndarray,
        obs: Arrays,
        rewards: np.ndarray | None = None,
        generator: np.random.Generator | None = None,
    ) -> np.ndarray:
        actions = np.zeros((len(seats), self._actions.width))
        for action, seat in zip(actions, seats.tolist(), strict=True):
            own = self._act(seat, {key: rows[seat, ...] for key, rows in obs.items()})
            action[: len(own)] = own  # a role's Box may be smaller than the shared one
        return actions

    def state_dict(self) -> dict[str, Any]:
        """Raises `CannotRestore` if an instance holds what cannot be saved."""
        try:
            saved = {key: saved_attributes(own) for key, own in self._instances.items()}
        except TypeError as error:
            raise CannotRestore(
                f"the controller {self._name} has {error}, and no state_dict() and "
                "load_state_dict()"
            ) from None
        return {"instances": saved, "steps": dict(self._steps)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Raises `CannotRestore`."""
        self.rewind()
        try:
            for key, saved in state["instances"].items():
                if hasattr(instance := self._instance(*key), "reset"):
                    instance.reset()  # which may make some of the attributes
                load_attributes(instance, saved)
        except Exception as error:
            self.rewind()
            raise CannotRestore(f"loading the controller {self._name} raised {error!r}") from None
        self._steps = dict(state["steps"])

    def _act(self, seat: int, row: Arrays) -> np.ndarray:
        task = int(row.get(TASK, 0))
        agent = task if self._roster else 0
        parts, actions, allowed = self._views[agent]
        mask = row[MASK][allowed] if MASK in row else None
        obs = raw_observation(parts, row | {MASK: mask}, actions)
        offered = {
            "agent": self._roster and self._roster.agents[task],
            "task": task,
            "action_mask": None if mask is None else mask.copy(),
        }
        step = self._steps[seat] = self._steps.get(seat, 0) + 1
        whose = f" of {offered['agent']}" if self._roster else ""
        where = f"at step {step:,}{whose} in an episode of env {seat // self._seats_per_game}"
        try:
            instance = self._instance(seat, agent)
            if step == 1 and hasattr(instance, "reset"):
                instance.reset()
            action = _acting(instance)(obs, **{key: offered[key] for key in self._keywords})
        except ENV_ERRORS as error:
            raise self._failure(f"raised an error {where}.") from error
        try:
            flat = checked_action(actions, action, mask)
        except WrongAction as error:
            raise self._failure(
                f"gave the action {reprlib.repr(action)} {where}, but {error}. "
                f"The actions are {actions}."
            ) from None
        inside = clipped(actions, flat)
        if not self._has_clipped and (abs(inside - flat) > _ROUNDING * (1 + abs(flat))).any():
            self._has_clipped = True
            self._notify(
                f"The controller {self._name} gave the action {reprlib.repr(action)} {where}, "
                f"which is outside {actions}. Such actions become the nearest one inside."
            )
        return inside

    def _instance(self, seat: int, agent: int) -> Any:
        if (seat, agent) not in self._instances:
            found, roster = self._found, self._roster
            named = {"agent": roster.agents[agent]} if roster and self._is_made_for_an_agent else {}
            made = found(**named) if isinstance(found, type) else copy.deepcopy(found)
            self._instances[seat, agent] = made
        return self._instances[seat, agent]

    def _check_constructor(self) -> bool:
        """Whether it takes `agent=`. Raises `BadInput` if it needs anything else."""
        signature = inspect.signature(self._found if isinstance(self._found, type) else lambda: 0)
        takes_agent = bool(self._roster) and "agent" in signature.parameters
        try:
            signature.bind(**{"agent": None} if takes_agent else {})
        except TypeError as error:
            raise BadInput(
                f"Cannot make the controller {self._name}: {error}. Give each argument a default."
            ) from None
        return takes_agent

    def _wanted_keywords(self, observations: Observations) -> list[str]:
        try:
            signature = inspect.signature(_acting(self._instance(0, 0)))
        except ENV_ERRORS as error:
            raise self._failure("raised an error while it was being made.") from error
        has_tasks = TASK in observations.parts and not self._roster
        given = self._roster, has_tasks, MASK in observations.parts
        offered = [key for key, is_given in zip(_OFFERED, given, strict=True) if is_given]
        takes_any = any(own.kind is own.VAR_KEYWORD for own in signature.parameters.values())
        keywords = [key for key in offered if takes_any or key in signature.parameters]
        try:
            signature.bind(None, **dict.fromkeys(keywords))
        except TypeError as error:
            may_take = f", and may take {' and '.join(f'{key}=' for key in offered)}"
            raise BadInput(
                f"Cannot call the controller {self._name}: {error}. In this env it has to take "
                f"one observation{may_take * bool(offered)}."
            ) from None
        return keywords

    def _failure(self, what: str) -> RunFailure:
        hint = f" Its observation is a stack of {self._frames} frames, the latest last."
        return RunFailure(f"The controller {self._name} {what}{hint * bool(self._frames)}")


def _acting(instance: Any) -> Callable[..., Any]:
    return getattr(instance, "act", instance)


def scripted_player(name: str, envs: VectorEnv, notify: Notify, seats_per_game: int = 1) -> Player:
    """`random` or a controller, for the spaces of `envs`."""
    if name == RANDOM:
        return Player(envs.actions)
    roster = games.roster if (games := games_of(envs)) else None
    return Controller(name, envs.observations, envs.actions, roster, notify, seats_per_game)
