"""Results and errors, as the command line prints them."""

import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import rltrain
from rltrain.errors import NO_ROOM, BadInput, RunFailure
from rltrain.system.console import quoted, surviving_a_closed_pipe

if TYPE_CHECKING:
    from rltrain.training.runner import Run


def show(line: str, stream: TextIO | None = None) -> None:
    """Ctrl-C also ends a `| tee`, which must not change how we exit."""
    stream = stream or sys.stdout
    with surviving_a_closed_pipe(stream):
        print(line, file=stream, flush=True)


def print_failure(error: Exception) -> None:
    """Only the user's own code, or a bug of ours, gets a traceback."""
    if isinstance(error, RunFailure) and error.__cause__:
        _print_users_traceback(error.__cause__)
    elif isinstance(error, OSError) and error.errno in NO_ROOM:
        where = f" {error.filename}" if error.filename else ""
        error = RunFailure(
            f"Cannot write{where}: {error.strerror}. Make room, and resume: "
            "the checkpoints from before are whole."
        )
    elif not isinstance(error, BadInput | RunFailure):
        traceback.print_exception(error)
    show(f"Error: {error}", sys.stderr)


def print_summary(run: "Run") -> None:
    from rltrain.runs.terminal import format_scores

    info, folder = run.info, quoted(str(run.dir))
    if run.stop and info["status"] == "stopped":
        show(f"Stopped by {run.stop.reason} at step {info['step']:,}, and saved. To go on:")
        show(f"  rltrain resume {folder}")
        return
    show(f"Finished {info['step']:,} steps in {info['seconds']:.1f} s: {run.dir}")
    if final := info["final_evaluation"]:
        show(f"  last.pt  {format_scores(final)}")
    if best := info["best_evaluation"]:
        show(f"  best.pt  {format_scores(best)}, at step {best['step']:,}")
    show("Next:")
    show(f"  rltrain eval {folder}")
    show(f"  rltrain resume {folder} steps={2 * info['step']}")
    show(f"  tensorboard --logdir {folder}")


def _print_users_traceback(error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    ours = Path(rltrain.__file__).parent
    report.stack[:] = [
        frame
        for frame in report.stack
        if ours not in Path(frame.filename).parents and not frame.filename.startswith("<frozen")
    ]
    print("".join(report.format()), end="", file=sys.stderr)
