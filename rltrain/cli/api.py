"""`rltrain.train`: the training command as a Python function."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.internals import own_hydra
from rltrain.cli.hydra.overrides import split
from rltrain.cli.jobs import make_request
from rltrain.envs.finding import lending
from rltrain.errors import BadInput, Interrupted, SeveralValues
from rltrain.runtime.seeds import GlobalGenerators
from rltrain.system.console import show
from rltrain.training import runner

_composing = threading.Lock()  # Hydra's state belongs to the whole process


@dataclass(frozen=True)
class RunResult:
    dir: Path
    status: Literal["finished", "stopped"]
    info: dict[str, Any] = field(repr=False)  # the contents of run.json


def train(
    *words: str | os.PathLike[str],
    env: str | Callable[..., Any] | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
) -> RunResult:
    """Train one run, from the words that the `rltrain` command takes.

    `env` is an env's id, or a class or function that makes an env from `env.kwargs`.
    `callback` gets the metrics at each log; if it returns False, the run saves and stops.
    Raises `rltrain.errors.BadInput` before training, and `RunFailure` during it.
    """
    started = time.time()
    _check_arguments(words, env, callback)
    command = [os.fspath(word) for word in words]
    with ExitStack() as stack:
        if env is not None:
            if any(word.lstrip("+").startswith(("env=", "env.id=")) for word in command):
                raise BadInput("The env is given twice, as a word and as env=. Keep one of them.")
            command.append(f"env={stack.enter_context(lending(env)) if callable(env) else env}")
        stack.enter_context(chdir(Path.cwd()))  # an env may change it
        stack.enter_context(_keeping_global_generators())
        with _composing, own_hydra():
            try:
                request, blaming_file = _compose(command)
            except SeveralValues as error:
                error.advice = "To try each of them, call train once for each."
                raise
        home = Path.cwd()
        try:
            with blaming_file:
                run = runner.train(replace(request, callback=callback, started=started))
        except Interrupted as interrupt:
            signal.raise_signal(interrupt.signal_number)
            raise
    if run.stop and run.stop.exit_status > 128:
        # The signal was meant for the caller's program too, such as a loop over seeds.
        show(f"Saved {run.dir} at step {run.info['step']:,}, on {run.stop.reason}.", sys.stderr)
        signal.raise_signal(run.stop.exit_status - 128)
    return RunResult(home / run.dir, run.info["status"], run.info)


def _check_arguments(words: tuple[object, ...], env: object, callback: object) -> None:
    for word in words:
        if not isinstance(word, str | os.PathLike):
            raise BadInput(f'train takes words such as "algo=ppo", one by one, not {word!r}.')
    if not (env is None or isinstance(env, str) or callable(env)):
        raise BadInput(
            f"env is a {type(env).__name__}, but a run makes many envs. "
            "Pass an id, or the class or function that makes one."
        )
    if not (callback is None or callable(callback)):
        raise BadInput("callback should be a function that takes a dict of metrics.")


def _compose(command: list[str]) -> tuple[runner.Request, Any]:
    flags = read_training_flags(command)
    if flags.multirun or flags.cfg or flags.info:
        raise BadInput("rltrain.train trains one run. For -m, --cfg and --info, use the command.")
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = composer.read(flags.files, flags.overrides, sweeping=False)
    in_files = [key for file in composer.files.values() for key in file.values]
    for key in [*in_files, *(split(word)[0] for word in overrides)]:
        if key.startswith("hydra") and key != "hydra.searchpath":
            raise BadInput(f"rltrain.train starts no Hydra job, so {key} has no effect. Remove it.")
    with composer.blaming_file(overrides):
        config = composer.compose(overrides)
        values = composer.plain(config)
        request = make_request(values, command, overrides, composer.chosen(config, overrides))
    return request, composer.blaming_file(overrides)


@contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """A run seeds them, after which a caller's loop would draw the same numbers each time."""
    generators = GlobalGenerators()
    state = generators.state_dict()
    try:
        yield
    finally:
        generators.load_state_dict(state)
