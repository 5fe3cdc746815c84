"""`env.workdir`: the folder against which an env's relative paths are read."""

from collections.abc import Callable
from contextlib import AbstractContextManager, chdir, nullcontext
from pathlib import Path


def working_in(
    workdir: str | None, notify: Callable[[str], None] = lambda notice: None
) -> AbstractContextManager[object]:
    """Make `workdir` the working directory for a while, unless it is so already, or is gone."""
    if workdir is None or Path(workdir) == Path.cwd():
        return nullcontext()
    if not Path(workdir).is_dir():
        notify(f"There is no folder {workdir} (env.workdir), so the env runs in {Path.cwd()}.")
        return nullcontext()
    notify(f"The env runs in {workdir}. For the current folder, add env.workdir=.")
    return chdir(workdir)
