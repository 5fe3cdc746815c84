"""`rltrain match RUN_OR_POLICY... [random] [KEY=VALUE...] [--json]`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import combinations
from pathlib import Path

from rltrain.cli.arguments import read_flags
from rltrain.cli.policy_envs import PlayOptions, Subject
from rltrain.config.limits import MOST_PLAYERS
from rltrain.config.options import Count, Natural
from rltrain.envs.spec import RANDOM, is_scripted, working_in
from rltrain.errors import BadInput
from rltrain.reports.matches import Pairing, as_data, as_text
from rltrain.runs.terminal import Terminal
from rltrain.runtime.devices import using_threads
from rltrain.system.console import show
from rltrain.training.match import Rules, play_pair
from rltrain.training.sizes import refuse_too_many_envs

HELP = """\
rltrain match RUN_OR_POLICY... [random] [KEY=VALUE...] [--json]

Plays every pair against each other in a PettingZoo env, with seats swapped. Prints the wins, draws
and losses and each side's mean return, with 95% intervals, and an Elo rating for each player.

  rltrain match runs/a runs/b random
  rltrain match runs/a ./bot.py:bot random       a controller plays too
  rltrain match runs/a/snapshots/*.pt episodes=200

Keys
  episodes=100          for each pair
  checkpoint=last       or best, for each run
  deterministic=false   sampling makes the games differ from each other
  seed=0
  length_cap=N          a longer game is cut, and counts as a draw
  env=NAME, env.KEY=X   another env than the one that the players were trained on, if any were
  trust_code=false      let a policy file import the code that it names"""

_GAME_KEYS = {"id", "kwargs", "wrappers", "max_episode_steps", "frame_stack", "teams"}
_NO_OPPONENT = {"opponent": RANDOM}  # in the place of a run's own, which may be code


class MatchCommand(PlayOptions):
    episodes: Count = 100
    deterministic: bool = False
    seed: Natural = 0


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, json=True)
    names = [word for word in flags.words if "=" not in word or Path(word).expanduser().exists()]
    command = MatchCommand.read(word for word in flags.words if word not in names)
    if not 2 <= len(names) <= MOST_PLAYERS or len(set(names)) < len(names):
        raise BadInput(
            f"Name 2 to {MOST_PLAYERS} players, each once: rltrain match RUN_OR_POLICY... [random]"
        )
    if unused := command.env.keys() & {"opponent", "learners", "pool", "central_critic"}:
        raise BadInput(f"A match seats its players itself. Leave out env.{min(unused)}.")
    command.refuse_keys_for_policies(names)
    with redirect_stdout(sys.stderr), using_threads(1):  # an env's prints are not results
        pairings = _play(names, command, Terminal())
    show(json.dumps(as_data(pairings)) if flags.json else as_text(pairings))
    return 0


def _play(names: list[str], command: MatchCommand, terminal: Terminal) -> list[Pairing]:
    subjects = _subjects(names, command.model_copy(update={"env": command.env | _NO_OPPONENT}))
    first = subjects[min(names, key=is_scripted)]
    env = first.env
    refuse_too_many_envs(env, min(env.num_envs, command.episodes))
    seeds, deterministic, cap = command.with_defaults(first.origin)
    rules = Rules(env, command.episodes, deterministic, cap, seeds, terminal.notify)
    pairs, pairings = list(combinations(names, 2)), list[Pairing]()
    with working_in(env.workdir, terminal.notify):
        for pair in pairs:
            terminal.say(f"Pair {len(pairings) + 1} of {len(pairs)}: {pair[0]} and {pair[1]}")
            one, other = sorted(pair, key=lambda name: subjects[name].entrant.model is None)
            games = play_pair(subjects[one].entrant, subjects[other].entrant, rules)
            pairing = Pairing.of(one, other, games)
            pairings.append(pairing if one == pair[0] else pairing.swapped())
    return pairings


def _subjects(names: list[str], command: MatchCommand) -> dict[str, Subject]:
    """Those who are scripted play the env of the policies, which have to agree on it."""
    subjects: dict[str, Subject] = {}
    for name in sorted(names, key=is_scripted):
        path, (first, beside) = Path(name).expanduser(), next(iter(subjects.items()), ("", None))
        is_file = command.checkpoint and not path.is_dir()  # that key is for the runs among them
        own = command.model_copy(update={"checkpoint": None}) if is_file else command
        subjects[name] = subject = own.subject(name, beside)
        if (needs := subject.entrant.needs) and (not needs.agents or len(needs.agents.agents) < 2):
            raise BadInput(f"{name} plays a single agent. To rank such runs, use rltrain compare.")
        games = [each.env.model_dump(include=_GAME_KEYS) for each in (subject, beside or subject)]
        if games[0] != games[1]:
            raise BadInput(
                f"{first} and {name} were trained on different envs, or with different settings "
                "of it. Say which to play, with env=NAME and any env.kwargs."
            )
    return subjects
