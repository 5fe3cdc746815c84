"""Policies that play the agents that do not learn. They act on the CPU, in compiled batches."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.compiler import Compiler
from rltrain.envs.agents.rows import AgentEnvs, games_of
from rltrain.envs.agents.seating import Player
from rltrain.envs.spec import RANDOM, SELF
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput, RunFailure
from rltrain.networks.actor import Actor
from rltrain.networks.deployed import Deployed
from rltrain.networks.layers import use_bf16
from rltrain.networks.model import Model
from rltrain.policy.files import read_model
from rltrain.runtime.optimizer import pack
from rltrain.runtime.transfer import HOST, float_tensors
from rltrain.spaces.actions import without_a_choice
from rltrain.spaces.observations import MASK, Arrays

_BATCH = 16  # seats in one call; each past self has only a few of them at a time


def weights_of(actor: Actor) -> Tensor:
    """A copy of the actor's weights and normalisers, as one vector on the host."""
    return torch.cat([own.detach().float().view(-1) for own in float_tensors(actor)]).to(HOST)


class PolicyPlayer(Player):
    """Plays with a copy of `actor`, and a memory for each seat."""

    def __init__(self, actor: Actor, games: AgentEnvs) -> None:
        super().__init__(games.actions)
        self.deterministic, self._seats = False, games.seats
        own = copy.deepcopy(actor).float().to(HOST)
        use_bf16(own, False)
        self._deployed = Deployed(own, own.architecture)
        self.weights = pack(float_tensors(own))
        self._memories = np.zeros((len(games.seats.acts), self._deployed.memory_size), np.float32)

        parts, (shape, dtype) = games.observations.for_actor(), own.head.layout
        self._obs = {
            key: torch.from_numpy(games.seats.obs[key][:1].repeat(_BATCH, 0)) for key in parts.parts
        }
        self._memory = torch.zeros(_BATCH, self._deployed.memory_size)
        self._reward, self._noise = torch.zeros(_BATCH), torch.zeros(_BATCH, own.head.size)
        self._action = torch.zeros(_BATCH, *shape, dtype=dtype)
        self._run: Callable[[], None] = self.choose

    def add_to(self, compiler: Compiler) -> None:
        """Let the compiler compile `choose`."""
        self._run = compiler.add(self.choose)

    def begin(self, game: int, generator: np.random.Generator) -> None:
        self._memories[self._seats.of(game)] = 0.0

    def act(
        self, seats: np.ndarray, obs: Arrays, rewards: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        if MASK in obs and without_a_choice(self._actions, obs[MASK][seats]):
            raise RunFailure(
                "An agent's action mask allows no action, although it is its turn. "
                "End its episode there, or allow an action that passes."
            )
        head, actions = self._deployed.actor.head, []
        for own in np.split(seats, range(_BATCH, len(seats), _BATCH)):
            rows = slice(len(own))
            for key, batch in self._obs.items():
                batch.numpy()[rows] = obs[key][own]
            self._memory.numpy()[rows] = self._memories[own]
            self._reward.numpy()[rows] = rewards[own]
            noise = 0.0 if self.deterministic else head.draw_noise(generator, [len(own)])
            self._noise.numpy()[rows] = noise
            self._run()
            self._memories[own] = self._memory.numpy()[rows]
            actions.append(self._action.numpy()[rows].copy())
        return np.concatenate(actions)

    @torch.no_grad()
    def choose(self) -> None:
        """Act for one batch of seats. Runs compiled."""
        action, memory = self._deployed(self._obs, self._memory, self._reward, self._noise)
        self._action.copy_(action)
        if self._deployed.memory_size:
            self._memory.copy_(memory)

    def state_dict(self) -> dict[str, Any]:
        # With the weights, since a saved opponent's file may change.
        return {"memories": self._memories, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._memories[:] = state["memories"]
        self.weights.copy_(state["weights"])


class OtherPlayers:
    """Whoever plays beside and against the policy. In an env of one agent, that is nobody."""

    def add_to(self, compiler: Compiler) -> None:
        """Let the compiler compile their acting."""

    def take_seats(self, deterministic: bool = False) -> None:
        """Join the games. Those who are copies of the policy take its current weights."""

    def start_round(self, step: int) -> None:
        """Called before each round of training."""
        self.take_seats()

    def state_dict(self) -> dict[str, Any]:
        """What they keep even if the episodes cannot be restored. The games save the rest."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load that."""


class GamePlayers(OtherPlayers):
    """The teammates and opponents that the `env` section of `games` names.

    Without a `pool` of past selves, `env.opponent=self` is the actor as it is now.
    """

    def __init__(self, actor: Actor, games: AgentEnvs, pool: PolicyPlayer | None = None) -> None:
        self._actor, self._games = actor, games
        self.teammate = self.opponent = Player(games.actions)
        self._selves: list[PolicyPlayer] = []  # they follow the actor
        if any(lineup.team != lineup.learners for lineup in games.lineups):
            self.teammate = self._another_self()
        if (name := games.options.opponent) == SELF:
            self.opponent = pool or self._another_self()
        elif name not in (None, RANDOM):
            self.opponent = player_of(_saved_opponent(Path(str(name))), name, games)

    def add_to(self, compiler: Compiler) -> None:
        for player in (self.teammate, self.opponent):
            if isinstance(player, PolicyPlayer):
                player.add_to(compiler)

    def take_seats(self, deterministic: bool = False) -> None:
        self._games.teammate, self._games.opponent = self.teammate, self.opponent
        for player in self._selves:
            player.weights.copy_(weights_of(self._actor))
            player.deterministic = deterministic and player is self.teammate

    def _another_self(self) -> PolicyPlayer:
        self._selves.append(PolicyPlayer(self._actor, self._games))
        return self._selves[-1]


def other_players(actor: Actor, envs: VectorEnv) -> OtherPlayers:
    """Those who play with `actor` in `envs`."""
    return GamePlayers(actor, games) if (games := games_of(envs)) else OtherPlayers()


def player_of(model: Model, name: object, games: AgentEnvs) -> PolicyPlayer:
    """A player with a saved model, after checking that it fits the games."""
    theirs, shown = model.architecture, games.observations.for_actor()
    parts, history = theirs.observations.for_actor().parts, theirs.network.history()
    reads = {key: part for key, part in parts.items() if key not in history}
    if (theirs.agents, reads) != (games.roster, shown.parts):
        raise BadInput(
            f"{name} plays {theirs.agents or 'a single agent'}, with {theirs.observations}. This "
            f"env has {games.roster}, with {shown}. Name a policy of this env, and use its "
            "env.frame_stack."
        )
    return PolicyPlayer(model.eval().actor, games)


def _saved_opponent(path: Path) -> Model:
    try:
        return read_model(path, None, trust_code=path.is_dir())[0]  # a run names code anyway
    except BadInput as error:
        cause = str(error).partition(" If you trust it")[0]
        raise BadInput(
            f"env.opponent should be self, random, a run, or a policy file without code. {cause}"
        ) from None
