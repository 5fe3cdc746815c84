"""`rltrain check env=NAME [algo=NAME] [KEY=VALUE...]`."""

import statistics
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.overrides import split
from rltrain.envs.spec import EnvOptions, working_in
from rltrain.errors import BadInput
from rltrain.reports.env_check import Findings, check_env
from rltrain.runs.terminal import format_score
from rltrain.system.console import show
from rltrain.training.config import Config, read_config
from rltrain.training.runner import rehearse

HELP = """\
rltrain check env=NAME [algo=NAME] [KEY=VALUE...]

Acts at random in an env for a few seconds. Prints its spaces, speed and faults, and the
algorithms that fit it. Exits 1 if it finds a fault.

  rltrain check env=./maze.py:Maze env.kwargs.size=9
  rltrain check env=Pendulum-v1 algo=sac

  env.KEY=X          any setting of the env, as for training
  KEY=VALUE          with any other key or a FILE.yaml, it also builds that run, without training
  --config-dir DIR   where your own groups are"""


def main(words: Sequence[str]) -> int:
    if not words[1:]:
        raise BadInput("Name an env: rltrain check env=./maze.py:Maze")
    flags = read_training_flags(words[1:])
    if flags.multirun or flags.cfg or flags.info:
        raise BadInput("rltrain check takes one env, and no flag but --config-dir.")
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = composer.read(flags.files, flags.overrides, sweeping=False)
    with composer.blaming_file(overrides):
        config = read_config(composer.values(overrides))
    env, faults = config.run.env, 0
    for own in [env.model_copy(update={"tasks": [task]}) for task in env.tasks] or [env]:
        # An env's prints are not results.
        with redirect_stdout(sys.stderr), working_in(env.workdir):
            findings = check_env(own)
        faults += len(findings.faults)
        _show_findings(own.name(), findings)

    with redirect_stdout(sys.stderr):
        fitting = _fitting_algorithms(env, flags.config_dir)
    show(f"Algorithms that fit: {', '.join(fitting) or 'none'}")
    if flags.files or any(not split(word)[0].startswith("env") for word in overrides):
        with redirect_stdout(sys.stderr):
            rehearse(config)
        show(f"{config.algo.name} builds with these settings.")
    show(f"Found {faults} fault{'s' * (faults > 1)}." if faults else "Found no fault.")
    return int(faults > 0)


def _show_findings(name: str, findings: Findings) -> None:
    episodes = f"none ended in {findings.steps:,} random steps"
    if lengths := findings.lengths:
        episodes = (
            f"{len(lengths)} at random, of length {statistics.mean(lengths):.0f} "
            f"({min(lengths)} to {max(lengths)}) "
            f"and return {format_score(sum(findings.returns) / len(lengths))}"
        )
    rows = {
        "observations": findings.observations,
        "actions": findings.actions,
        **({"agents": findings.agents} if findings.agents else {}),
        "speed": f"{findings.steps_per_second:,.0f} steps a second",
        "episodes": episodes,
        "time limit": f"{findings.time_limit:,} steps" if findings.time_limit else "none declared",
        "info keys": ", ".join(findings.info_keys) or "none",
    }
    show("\n".join([name, *(f"  {label:<13} {value}" for label, value in rows.items())]))
    for note in dict.fromkeys(findings.notes):
        show(f"Note: {note}")
    for fault in findings.faults.values():
        show(f"Fault: {fault}")


def _fitting_algorithms(env: EnvOptions, config_dir: str | None) -> list[str]:
    """Each is built with its defaults, so this knows no algorithm's name or needs."""
    composer, fitting = Composer(["preset=none"], config_dir), []
    unprobed = env.model_copy(update={"replay_actions": False})
    for name in composer.options("algo"):
        words = [f"algo={name}", "preset=none", "env=any", "eval.episodes=0", "device=cpu"]
        try:
            rehearse(_on(read_config(composer.values(words)), unprobed))
        except BadInput:
            continue
        fitting.append(name)
    return fitting


def _on(config: Config, env: EnvOptions) -> Config:
    algo = config.algo
    if "buffer_size" in type(algo).model_fields:  # whether a replay fits is a matter of its size
        algo = algo.model_copy(update={"buffer_size": 10_000})
    return replace(config, algo=algo, run=config.run.model_copy(update={"env": env}))
