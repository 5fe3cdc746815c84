"""A run's result, as the command line prints it."""

from typing import TYPE_CHECKING

from rltrain.system.console import quoted, show

if TYPE_CHECKING:
    from rltrain.training.runner import Run


def print_summary(run: "Run") -> None:
    """Say how the run has ended, and what the user may do next."""
    from rltrain.runs.terminal import format_scores

    info, folder = run.info, quoted(str(run.dir))
    if run.stop and info["status"] == "stopped":
        if run.is_saved:
            show(f"Stopped by {run.stop.reason} at step {info['step']:,}, and saved. To go on:")
        else:
            show(f"Stopped by {run.stop.reason}, and saved up to step {info['step']:,}. To go on:")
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
