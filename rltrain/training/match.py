"""Plays two entrants against each other, with their seats swapped."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

from rltrain.collecting.players import GamePlayers, PolicyPlayer, player_of
from rltrain.collecting.playing import Entrant
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import Episode
from rltrain.envs.agents.rows import games_of
from rltrain.envs.agents.seating import sides_of
from rltrain.envs.spec import RANDOM, EnvContext, EnvOptions
from rltrain.errors import BadInput, Notify
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.stopping import timing_envs
from rltrain.runtime.transfer import HOST
from rltrain.spaces.agents import Roster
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


def play_pair(first: Entrant, second: Entrant, rules: Rules) -> list[Episode]:
    """The games of `first` against `second`. If only one has a model, that has to be `first`."""
    needs = first.needs
    parts = needs.observations.parts if needs else {}
    own = {  # what only the critics read has to fit the model, but changes no game
        "central_critic": any(key.startswith(STATE) for key in parts),
        "privileged": [k for k, part in parts.items() if part.privileged and part.path is not None],
    }
    env = rules.env.model_copy(update={"opponent": RANDOM, "learners": [], **own})
    rules.seeds.seed_globals()
    with timing_envs(env.timeout), ExitStack() as cleanup:
        context = EnvContext(evaluation_starts(rules.seeds, env.num_envs, final=True))
        width = _whole_turns(rules.episodes, needs.agents if needs else None, env)
        try:
            envs = evaluation_envs(env, width, needs, HOST, cleanup, rules.notify, context)
        except BadInput as error:
            if not str(error).startswith("env.opponent is for"):
                raise
            raise BadInput(f"{env.name()} has a single agent. Use rltrain eval.") from None
        games, compiler = games_of(envs), Compiler()
        assert games
        episodes = _whole_turns(rules.episodes, games.roster, env)
        seatings = _whole_turns(1, games.roster, env)
        others = GamePlayers(first.model.actor if first.model else first.name, games, rules.notify)
        others.opponent = opponent = player_of(second.model, second.name, games, rules.notify)
        if isinstance(opponent, PolicyPlayer):
            opponent.deterministic = rules.deterministic
        acting = first.playing(envs, HOST, rules.notify, others)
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


def _whole_turns(episodes: int, roster: Roster | None, env: EnvOptions) -> int:
    """`episodes`, rounded up so that each player has each seat equally often."""
    if roster is None:
        return episodes
    seatings = len(roster.agents) if roster.takes_turns else len(sides_of(roster, env))
    return math.ceil(episodes / seatings) * seatings
