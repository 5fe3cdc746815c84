"""`rltrain.train`: the training command as a Python function."""

import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.internals import own_hydra
from rltrain.cli.hydra.overrides import as_words, split
from rltrain.cli.jobs import make_request, over_limit_warning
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
    *words: str | os.PathLike[str] | Mapping[str, Any],
    env: str | Mapping[str, Any] | Callable[..., Any] | None = None,
    callback: Callable[..., object] | None = None,
    **keys: Any,
) -> RunResult:
    """Train one run, from the words that the `rltrain` command takes.

    Keywords and dicts hold the same keys: `train({"algo.lr": 1e-3}, algo="sac", steps=1e5)`.
    `env` is an env's id, or a class or function that makes an env from `env.kwargs`.
    `callback` gets the metrics at each log, and a copy of the policy if it has the argument
    `policy`. If it returns False, the run saves and stops.
    Raises `rltrain.errors.BadInput` before training, and `RunFailure` during it.
    """
    started = time.time()
    takes_policy = callback is not None and _takes_policy(callback)
    with ExitStack() as stack:
        command = [word for given in (*words, keys) for word in _spelled(given, stack)]
        of_env = [] if env is None else _spelled({"env": env}, stack)
        if _names_an_env(command) and _names_an_env(of_env):
            raise BadInput("The env is given twice, as a word and as env=. Keep one of them.")
        command += of_env
        stack.enter_context(chdir(Path.cwd()))  # an env may change it
        # A run seeds them, after which a caller's loop would draw the same numbers each time.
        generators = GlobalGenerators()
        stack.callback(generators.load_state_dict, generators.state_dict())
        with _composing, own_hydra():
            try:
                request, blaming_file = _compose(command)
            except SeveralValues as error:
                error.advice = "To try each of them, call train once for each."
                raise
        home = Path.cwd()
        try:
            with blaming_file:
                request = replace(request, callback=callback, callback_takes_policy=takes_policy)
                run = runner.train(replace(request, started=started))
        except Interrupted as interrupt:
            signal.raise_signal(interrupt.signal_number)
            raise
    if warning := over_limit_warning(run):
        show(warning, sys.stderr)
    if run.stop and run.stop.exit_status > 128:
        # The signal was meant for the caller's program too, such as a loop over seeds.
        show(f"Saved {run.dir} at step {run.info['step']:,}, on {run.stop.reason}.", sys.stderr)
        signal.raise_signal(run.stop.exit_status - 128)
    return RunResult(home / run.dir, run.info["status"], run.info)


def _spelled(given: object, stack: ExitStack) -> list[str]:
    """The words for one of `train`'s arguments. An env's maker has a name until `stack` closes."""
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    if not isinstance(given, Mapping):
        raise BadInput(
            f'train takes dicts, and words such as "algo=ppo" one by one, not {given!r}.'
        )
    env = given.get("env")
    if callable(env):
        given = {**given, "env": stack.enter_context(lending(env))}
    elif not (env is None or isinstance(env, str | Mapping)):
        raise BadInput(
            f"env is a {type(env).__name__}, but a run makes many envs. "
            "Pass an id, or the class or function that makes one."
        )
    return list(as_words(given))


def _names_an_env(words: list[str]) -> bool:
    return any(word.lstrip("+").startswith(("env=", "env.id=")) for word in words)


def _takes_policy(callback: Callable[..., object]) -> bool:
    """Raises `BadInput` for a callback that its first call would fail on."""
    try:
        signature = inspect.signature(callback)
        offered = dict.fromkeys(signature.parameters.keys() & {"policy"})
        signature.bind({}, **offered)
    except ValueError:  # a built-in function that does not tell
        return False
    except TypeError:
        raise BadInput(
            "callback should be a function of (metrics), or of (metrics, policy)."
        ) from None
    return bool(offered)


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
