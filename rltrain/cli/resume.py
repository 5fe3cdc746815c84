"""`rltrain resume RUN [KEY=VALUE...]`."""

from collections.abc import Sequence
from pathlib import Path

from rltrain.cli.arguments import FlagParser
from rltrain.cli.jobs import make_request, run_alone, stored_values
from rltrain.cli.overrides import for_hydra, split
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder


def main(words: Sequence[str]) -> int:
    parser = FlagParser()
    parser.add_argument("--config-dir", "-cd")
    flags = parser.read(words[1:])
    if not flags.words:
        raise BadInput("Name the run's folder: rltrain resume RUN [steps=2e6]")
    folder = RunFolder(Path(flags.words[0]).expanduser())
    if (folder.path / "multirun.yaml").exists() and not folder.holds_run():
        raise BadInput(f"{folder.shown} is a sweep. Repeat its command, with resume=auto added.")
    if not folder.holds_run():
        raise BadInput(f"{folder.shown} holds no run. Give the folder that has its run.json.")
    overrides = [for_hydra(word, sweeping=False) for word in flags.words[1:]]
    for key, _ in map(split, overrides):
        if key in ("dir", "resume", "preset"):
            raise BadInput(f"{key} cannot change in a run that has started. Leave it out.")
    values = stored_values(folder, overrides, flags.config_dir)
    values |= {"dir": str(folder.shown), "resume": "auto"}
    return run_alone(make_request(values, words, overrides))
