"""Who plays the agents that do not learn. Policies act on the CPU, in compiled batches."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.compiler import Compiler
from rltrain.envs.agents.rows import AgentEnvs, games_of
from rltrain.envs.agents.seating import Player
from rltrain.envs.spec import SELF, is_scripted
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput, Notify, RunFailure, ignore
from rltrain.networks.actor import Actor
from rltrain.networks.deployed import Deployed
from rltrain.networks.layers import use_bf16
from rltrain.networks.model import Model
from rltrain.policy.controllers import scripted_player
from rltrain.policy.files import read_named_model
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

    def join_games(self, deterministic: bool = False) -> None:
        """Join the games. Those who are copies of the policy take its current weights."""

    def start_round(self, step: int) -> None:
        """Called before each round of training."""
        self.join_games()

    def state_dict(self) -> dict[str, Any]:
        """What they keep even if the episodes cannot be restored. The games save the rest."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load that."""


class GamePlayers(OtherPlayers):
    """The teammates and opponents that the `env` section of `games` names.

    `own` is whom they play with: an actor, or the name of a scripted player. Without a `pool` of
    past selves, `env.opponent=self` is that as it is now.
    """

    def __init__(
        self,
        own: Actor | str,
        games: AgentEnvs,
        notify: Notify = ignore,
        pool: PolicyPlayer | None = None,
    ) -> None:
        self._own, self._games, self._notify = own, games, notify
        self.teammate = self.opponent = Player(games.actions)
        self._selves: list[tuple[PolicyPlayer, Actor]] = []  # each with the actor that it follows
        if any(lineup.team != lineup.learners for lineup in games.lineups):
            self.teammate = self._another_self()
        if (name := games.options.opponent) == SELF:
            self.opponent = pool or self._another_self()
        elif name:
            keys = "env.opponent should be self, random, a run, a policy file or a controller."
            model = None if is_scripted(name) else read_named_model(name, keys)
            self.opponent = player_of(model, name, games, notify)

    def add_to(self, compiler: Compiler) -> None:
        for player in (self.teammate, self.opponent):
            if isinstance(player, PolicyPlayer):
                player.add_to(compiler)

    def join_games(self, deterministic: bool = False) -> None:
        self._games.teammate, self._games.opponent = self.teammate, self.opponent
        for player, actor in self._selves:
            player.weights.copy_(weights_of(actor))
            player.deterministic = deterministic and player is self.teammate

    def _another_self(self) -> Player:
        if isinstance(self._own, str):
            return player_of(None, self._own, self._games, self._notify)
        self._selves.append((PolicyPlayer(self._own, self._games), self._own))
        return self._selves[-1][0]


def default_players(own: Actor | str, envs: VectorEnv, notify: Notify = ignore) -> OtherPlayers:
    """Those who play with `own` in `envs`."""
    return GamePlayers(own, games, notify) if (games := games_of(envs)) else OtherPlayers()


def player_of(model: Model | None, name: str, games: AgentEnvs, notify: Notify) -> Player:
    """A player with a saved model that fits the games, or without one the scripted `name`."""
    if model is None:
        return scripted_player(name, games, notify, games.seats.agents)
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
