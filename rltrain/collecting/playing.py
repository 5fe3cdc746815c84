"""Playing where nothing learns. A policy, a controller and `random` all do it the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from rltrain.collecting.acting import Acting
from rltrain.collecting.players import OtherPlayers, default_players
from rltrain.compile.compiler import Compiler
from rltrain.envs.agents.rows import games_of
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import Notify
from rltrain.networks.actor import Architecture
from rltrain.networks.model import Model
from rltrain.policy.controllers import scripted_player
from rltrain.runtime.transfer import HOST, Replica
from rltrain.spaces.actions import BoxActions, NestedActions, require_a_choice
from rltrain.spaces.observations import MASK, Arrays, as_array, as_tensor


class Playing(Protocol):
    """Acts for the envs of an evaluation, a video, a recording or a match. `Acting` is one."""

    def join(self, deterministic: bool) -> None:
        """Get ready for an evaluation, and seat any other players."""

    def forget(self, env: int | slice = slice(None)) -> None:
        """Call when an episode starts in these rows."""

    def play(
        self, obs: Arrays, only: Sequence[int], generator: np.random.Generator, deterministic: bool
    ) -> Any:
        """The actions for the vector's `step(actions, only)`."""

    def add_play_to(self, compiler: Compiler) -> None:
        """Let the compiler compile any networks."""


class ScriptedPlaying:
    """A controller or `random`. It is asked only for the rows whose actions count."""

    def __init__(
        self, name: str, envs: VectorEnv, notify: Notify, other_players: OtherPlayers | None
    ) -> None:
        self._envs, self._games, actions = envs, games_of(envs), envs.actions
        self._player = scripted_player(name, envs, notify)
        self._other_players = other_players or default_players(name, envs, notify)
        self._unused = np.random.default_rng(0)  # neither player draws as an episode begins
        # A batched env steps its other rows too, so they hold valid actions from the start.
        dtype = np.float32 if isinstance(actions, BoxActions | NestedActions) else np.int64
        self._actions = actions.random(self._unused, envs.count).astype(dtype)

    def join(self, deterministic: bool) -> None:
        self._player.rewind()
        self._other_players.join_games(deterministic)

    def forget(self, env: int | slice = slice(None)) -> None:
        for row in np.atleast_1d(np.arange(self._envs.count)[env]).tolist():
            self._player.begin(row, self._unused)

    def play(
        self, obs: Arrays, only: Sequence[int], generator: np.random.Generator, deterministic: bool
    ) -> Any:
        envs, obs = self._envs, {key: as_array(rows) for key, rows in obs.items()}
        rows = np.flatnonzero(self._games.rows_to_move(only)) if self._games else np.array(only)
        if MASK in obs:
            require_a_choice(envs.actions, obs[MASK])
            self._actions[:] = envs.actions.random(self._unused, envs.count, obs[MASK])
        if len(rows):
            chosen = self._player.act(rows, obs, np.zeros(envs.count), generator)
            self._actions[rows] = chosen.reshape(self._actions[rows].shape)
        return self._actions if envs.device is None else as_tensor(self._actions, envs.device)

    def add_play_to(self, compiler: Compiler) -> None:
        self._other_players.add_to(compiler)


@dataclass(frozen=True)
class Entrant:
    """Whoever a command names to play. A controller and `random` have only their `name`."""

    name: str
    model: Model | None = None
    needs: Architecture | None = None  # of the env that it plays in

    def history(self) -> list[str]:
        """The parts that its envs have to add to their observations."""
        return self.needs.network.history() if self.needs else []

    def playing(
        self,
        envs: VectorEnv,
        device: torch.device,
        notify: Notify,
        other_players: OtherPlayers | None = None,
    ) -> Playing:
        """In a game, `other_players` are by default those that the `env` section names."""
        if self.model is None:
            return ScriptedPlaying(self.name, envs, notify, other_players)
        actor = Replica(self.model.actor, HOST, device).module
        return Acting(actor, envs, device, other_players=other_players, notify=notify)
