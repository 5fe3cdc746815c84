"""Plays two policies against each other, with their seats swapped."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

from rltrain.collecting.acting import Acting
from rltrain.collecting.players import GamePlayers, player_of
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import Episode
from rltrain.envs.agents.rows import games_of
from rltrain.envs.agents.seating import sides_of
from rltrain.envs.spec import RANDOM, EnvContext, EnvOptions
from rltrain.errors import Notify
from rltrain.networks.model import Model
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.stopping import timing_envs
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import STATE
from rltrain.training.envs import evaluation_envs
from rltrain.training.evaluator import Evaluator, evaluation_starts


@dataclass(frozen=True)
class Rules:
    """What all pairs of a match have in common."""

    env: EnvOptions
    episodes: int
    deterministic: bool
    length_cap: int
    seeds: Seeds
    notify: Notify


def play_pair(model: Model, other: Model | None, name: str, rules: Rules) -> list[Episode]:
    """The games of `model` against `other`, called `name`, or random play."""
    architecture, roster = model.architecture, model.architecture.agents
    assert roster
    parts = architecture.observations.parts
    own = {  # what only the critics read has to fit the model, but changes no game
        "central_critic": any(key.startswith(STATE) for key in parts),
        "privileged": [k for k, part in parts.items() if part.privileged and part.path is not None],
    }
    env = rules.env.model_copy(update={"opponent": RANDOM, "learners": [], **own})
    seatings = len(roster.agents) if roster.takes_turns else len(sides_of(roster, env))
    episodes = math.ceil(rules.episodes / seatings) * seatings
    rules.seeds.seed_globals()
    with timing_envs(env.timeout), ExitStack() as cleanup:
        context = EnvContext(evaluation_starts(rules.seeds, env.num_envs, final=True))
        envs = evaluation_envs(env, episodes, architecture, HOST, cleanup, rules.notify, context)
        games, compiler = games_of(envs), Compiler()
        assert games
        other_players = GamePlayers(model.actor, games)
        if other:
            other_players.opponent = opponent = player_of(other, name, games)
            opponent.deterministic = rules.deterministic
        acting = Acting(model.actor, envs, HOST, other_players=other_players)
        acting.add_play_to(compiler)
        compiler.compile_or_say_why("Playing", rules.notify)
        scoring = rules.deterministic, rules.length_cap, None, rules.notify
        played = Evaluator(envs, acting, rules.seeds, *scoring).play(episodes, final=True)
    by_seat = {(n % seatings, own["return"], own["length"]) for n, own in enumerate(played)}
    if len(by_seat) == seatings < episodes // 5:
        rules.notify(
            "Some pair's games all had the same length and return. If they were the same game "
            "over and over, the intervals are too narrow."
        )
    return played
