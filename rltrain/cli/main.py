"""The `rltrain` command: picks the subcommand, and turns errors into exit statuses."""

import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import rltrain
from rltrain.cli.help import COMMANDS, HELP, help_of
from rltrain.errors import BadInput, SeveralValues
from rltrain.system.console import accept_any_text, outlive_readers, show
from rltrain.system.failures import print_failure


def run_as_process() -> NoReturn:
    """The entry point. Tracking torch's million objects for cycles would cost it a second."""
    gc.set_threshold(50_000)
    accept_any_text()
    outlive_readers()
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` spells, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] == "help" or {"-h", "--help"} & set(words):
        topic = next((word for word in words if word not in ("help", "-h", "--help")), "")
        show(help_of(COMMANDS[topic]) if topic in COMMANDS else HELP)
        return 0
    if "--version" in words:
        show(f"rltrain {rltrain.__version__}")
        return 0
    try:
        # Imported on demand, so that the help appears at once.
        command = importlib.import_module(COMMANDS.get(words[0], "rltrain.cli.commands.train"))
        return command.main(words)
    except KeyboardInterrupt as interrupt:
        show("Interrupted.", sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except Exception as error:
        if isinstance(error, SeveralValues) and words[0] in COMMANDS:
            error.advice = f"To try each of them, run rltrain {words[0]} once for each."
        print_failure(error)
        return 2 if isinstance(error, BadInput) else 1
