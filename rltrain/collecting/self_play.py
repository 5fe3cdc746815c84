"""The pool of past selves that `env.opponent=self` plays against, and their ratings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rltrain.collecting.players import GamePlayers, PolicyPlayer, weights_of
from rltrain.envs.agents.rows import AgentEnvs
from rltrain.maths.ratings import FIRST_RATING, expected_score
from rltrain.networks.actor import Actor
from rltrain.runs.folder import RunFolder
from rltrain.runtime.storage import save_tensors
from rltrain.spaces.observations import Arrays

_RATING_STEP = 4.0  # Elo's K. A run plays thousands of games between two snapshots.


@dataclass(frozen=True)
class _Snapshot:
    weights: Tensor
    rating: float  # the learner's, when it was taken


def to_drop(steps: list[int]) -> int:
    """The snapshot whose neighbours are closest, so that the pool spans the run evenly."""
    gaps = {
        own: after - before for before, own, after in zip(steps, steps[1:], steps[2:], strict=False)
    }
    return min(gaps, key=gaps.__getitem__, default=steps[0])


class OpponentPool(PolicyPlayer):
    """Plays each episode with one of the learner's snapshots, which are known by their step."""

    def __init__(self, actor: Actor, games: AgentEnvs) -> None:
        """`actor` is the one that learns, on the training device."""
        super().__init__(actor, games)
        self._actor, self._options = actor, games.options.pool
        self.rating, self.steps = FIRST_RATING, [0]  # `steps` are those that can be drawn
        # It also has those that were dropped, until their episodes end.
        self._snapshots = {0: _Snapshot(weights_of(actor), self.rating)}
        self._playing = np.zeros(games.games, np.int64)  # the snapshot in each game

    def snapshot_if_due(self, step: int) -> None:
        """Take a snapshot if one is due."""
        every = self._options.every
        if step // every > self.steps[-1] // every:
            self.steps.append(step)
            self._snapshots[step] = _Snapshot(weights_of(self._actor), self.rating)
            while len(self.steps) > self._options.size:
                self.steps.remove(to_drop(self.steps))
            needed = {*self.steps, *self._playing.tolist()}
            self._snapshots = {own: x for own, x in self._snapshots.items() if own in needed}

    def begin(self, game: int, generator: np.random.Generator) -> None:
        super().begin(game, generator)
        is_latest = generator.random() < self._options.latest
        self._playing[game] = self.steps[-1 if is_latest else generator.integers(len(self.steps))]

    def act(
        self, seats: np.ndarray, obs: Arrays, rewards: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        playing, actions = self._playing[seats // self._seats.agents], []
        for step in np.unique(playing).tolist():
            self.weights.copy_(self._snapshots[step].weights)
            actions.append(super().act(seats[playing == step], obs, rewards, generator))
        return np.concatenate(actions)[playing.argsort(kind="stable").argsort()]

    def finish(self, game: int, score: float) -> dict[str, float]:
        theirs = self._snapshots[int(self._playing[game])].rating
        self.rating += _RATING_STEP * (score - expected_score(self.rating, theirs))
        return {"rating": self.rating}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"playing": self._playing}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._playing[:] = state["playing"]

    def members(self) -> dict[str, Any]:
        """The snapshots and ratings. They go on even where the episodes cannot be restored."""
        kept = {step: [own.weights, own.rating] for step, own in self._snapshots.items()}
        return {"rating": self.rating, "steps": list(self.steps), "snapshots": kept}

    def load_members(self, state: dict[str, Any]) -> None:
        """Load what `members` gave."""
        self.rating, self.steps = state["rating"], list(state["steps"])
        kept = state["snapshots"].items()
        self._snapshots = {step: _Snapshot(own.clone(), rating) for step, (own, rating) in kept}


class SelfPlay(GamePlayers):
    """Opponents from a pool, whose snapshots are also files in the run's folder, for `match`."""

    def __init__(
        self,
        actor: Actor,
        games: AgentEnvs,
        pool: OpponentPool,
        folder: RunFolder,
        policy_file: Callable[[int], dict[str, Any]],
    ) -> None:
        """`policy_file` gives the contents of a policy file with the current weights, at a step."""
        super().__init__(actor, games, pool=pool)
        self._pool, self._folder, self._policy_file = pool, folder, policy_file

    def start_round(self, step: int) -> None:
        self._pool.snapshot_if_due(step)
        if step == self._pool.steps[-1]:
            self._folder.write(self._write_snapshots)
        self.join_games()

    def state_dict(self) -> dict[str, Any]:
        return {"pool": self._pool.members()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pool.load_members(state["pool"])

    def _write_snapshots(self) -> None:
        """Write the newest, and remove those that the pool has dropped."""
        folder, steps = self._folder.path / "snapshots", self._pool.steps
        kept = [folder / f"{step:012d}.pt" for step in steps]
        folder.mkdir(exist_ok=True)
        save_tensors(kept[-1], "policy", self._policy_file(steps[-1]))
        for file in set(folder.glob("[0-9]" * 12 + ".pt")) - set(kept):
            file.unlink()
