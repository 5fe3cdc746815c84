"""`rltrain record RUN_OR_POLICY out=FOLDER [KEY=VALUE...]`."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path

from rltrain.cli.arguments import read_flags
from rltrain.cli.policy_envs import PlayOptions
from rltrain.config.options import Count
from rltrain.datasets.writing import Writer, new_folder
from rltrain.envs.spec import env_name, working_in
from rltrain.errors import NO_ROOM, BadInput, RunFailure
from rltrain.runs.terminal import Terminal, format_score
from rltrain.runtime.devices import using_threads
from rltrain.runtime.stopping import StopRequests
from rltrain.system.console import quoted, show
from rltrain.training.record import Recorder

HELP = """\
rltrain record RUN_OR_POLICY out=FOLDER [KEY=VALUE...]

Writes the episodes of a policy, a controller or `random` as a Minari data set, for data=FOLDER in
a training command.

  rltrain record runs/pendulum out=data/expert episodes=50
  rltrain record ./pid.py:control out=data/pid env=Pendulum-v1

  out=FOLDER           a new folder
  checkpoint=last      or best
  episodes=100
  deterministic=false  samples the actions; by default as in the run's evaluations
  seed=N               picks the starts; by default the run's
  env=NAME, env.KEY=X  another env with the same spaces, or other settings of it
  length_cap=N         steps after which an episode is cut; by default the run's
  trust_code=true      lets a lone policy file import the code that it names

It needs the extra: pip install ".[minari]\""""


class RecordCommand(PlayOptions):
    out: str
    episodes: Count = 100


def main(words: Sequence[str]) -> int:
    given = read_flags(words).words
    if len(given) < 2:
        raise BadInput("Name a policy and a new folder: rltrain record RUN_OR_POLICY out=data/mine")
    command = RecordCommand.read(given[1:])
    command.refuse_keys_for_policies(given[:1])
    out, stops = Path(command.out).expanduser(), StopRequests(None)
    with redirect_stdout(sys.stderr), stops.catching_signals(), using_threads(1):
        returns, steps = _record(given[0], out, command, stops)
    stop = stops.poll() if len(returns) < command.episodes else None
    if stop:
        show(f"Stopped by {stop.reason}, after {len(returns)} of {command.episodes} episodes.")
    if returns:
        mean = format_score(statistics.fmean(returns))
        show(f"Wrote {out}: {len(returns):,} episodes, {steps:,} steps, mean return {mean}.")
        show(f"To learn from it, add data={quoted(str(out))} to a training command.")
    return stop.exit_status if stop else 0


def _record(
    name: str, out: Path, command: RecordCommand, stops: StopRequests
) -> tuple[list[float], int]:
    """Record, and give the episodes' returns and the number of steps."""
    subject, terminal = command.subject(name), Terminal()
    entrant, env = subject.entrant, subject.env
    seeds, deterministic, cap = command.with_defaults(subject.origin)
    acted = f"rltrain with {env_name(name)}"  # without its path, since a data set is passed on
    if entrant.model:
        acted = f"rltrain policy of step {subject.origin['step']}, {deterministic=}"
    returns, steps = list[float](), 0
    seeds.seed_globals()
    place = out.absolute()
    with _full_disk(out, returns), new_folder(place), working_in(env.workdir, terminal.notify):
        recorder = Recorder(entrant, env, command.episodes)
        with closing(recorder.envs), stops.hangs.timing(env.timeout):
            writer = Writer(place, *recorder.spaces(), recorder.spec(), acted)
            stops.watch(place / "stop")  # from here on, a signal waits until an episode is written
            for episode in recorder.play(seeds, deterministic, cap, stops.poll, terminal.notify):
                writer.add(episode)
                returns.append(sum(episode.rewards))
                steps += len(episode.rewards)
                if len(episode.rewards) == cap and not episode.terminated:
                    terminal.notify(f"Episodes were cut at {cap:,} steps. Raise length_cap.")
                if len(returns) % max(command.episodes // 10, 10) == 0:
                    terminal.say(f"Recorded {len(returns):,} of {command.episodes:,} episodes.")
        writer.join()
    return returns, steps


@contextmanager
def _full_disk(out: Path, returns: list[float]) -> Iterator[None]:
    """Says what a full disk has left, since a recording cannot be resumed as a run can."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        kept = f"It holds the first {len(returns):,} episodes" if returns else "Nothing is kept"
        raise RunFailure(f"Cannot write {out}: {error.strerror}. {kept}.") from None
