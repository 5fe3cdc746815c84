"""`rltrain eval RUN_OR_POLICY [KEY=VALUE...] [--json]`."""

import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from rltrain.acting import Acting
from rltrain.builder import evaluation_envs
from rltrain.cli.arguments import FlagParser
from rltrain.cli.overrides import nested_values
from rltrain.data.episodes import Constraint
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput
from rltrain.evaluation import Evaluator, Scores
from rltrain.options import Count, Natural, Options, parse
from rltrain.policy import load
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal, format_scores
from rltrain.runtime.devices import checked_device
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import HOST, Replica


class EvalCommand(Options):
    checkpoint: str | None = None
    episodes: Count = 100
    deterministic: bool | None = None  # by default as in the run
    trust_code: bool = False
    seed: Natural | None = None  # by default the run's, which repeats its final evaluation
    device: str = "cpu"
    length_cap: Count | None = None
    env: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


def main(words: Sequence[str]) -> int:
    parser = FlagParser()
    parser.add_argument("--json", action="store_true")
    flags = parser.read(words[1:])
    if not flags.words:
        raise BadInput("Name a run's folder or a policy file: rltrain eval RUN_OR_POLICY")
    path, *overrides = flags.words
    overrides = [f"env.id={word[4:]}" if word.startswith("env=") else word for word in overrides]
    command = parse(EvalCommand, nested_values(overrides))
    with redirect_stdout(sys.stderr):  # an env's prints are not results
        scores = _evaluate(Path(path).expanduser(), command)
    print(json.dumps(scores) if flags.json else format_scores(scores))
    return 0


def _evaluate(path: Path, command: EvalCommand) -> Scores:
    trusted = command.trust_code or path.is_dir()  # a run's config names code anyway
    policy, terminal = load(path, command.checkpoint, trust_code=trusted), Terminal()
    origin, architecture = policy.origin, policy.model.architecture
    env = parse(EnvOptions, parse(EnvOptions, origin["env"]).with_overrides(command.env), "env")
    typed = parse(EnvOptions, env.model_dump() | {"id": None, "tasks": []} | command.env, "env")
    named_by_file = set(env.ids()) - {typed.id, *(task.id for task in typed.tasks)}
    code = sorted(name for name in named_by_file if ":" in name)
    code += [] if "wrappers" in command.env else [call["_target_"] for call in env.wrappers]
    if code and not trusted:
        raise BadInput(
            f"The policy's env needs {code[0]}, which is code that a policy file alone may not "
            "run. If you trust it, add trust_code=true, or name it with env= (or env.tasks=)."
        )
    if (folder := RunFolder(path)).holds_run():
        recorded = folder.read_info()["env_files"]
        provenance.notice_changes(
            [Path(file["path"]) for file in recorded], recorded, terminal.notify
        )
    device = checked_device("device", command.device)
    seeds = Seeds(origin["seed"] if command.seed is None else command.seed)
    seeds.seed_globals()
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        envs = evaluation_envs(env, command.episodes, architecture, device, cleanup)
        acting = Acting(Replica(policy.model.actor, HOST, device).module, envs, device)
        deterministic = (
            origin["deterministic"] if command.deterministic is None else command.deterministic
        )
        cap, limit = command.length_cap or origin["length_cap"], origin["constraint"]
        scoring = deterministic, cap, limit and Constraint(**limit)
        evaluator = Evaluator(envs, acting, seeds, *scoring, terminal.notify)
        return evaluator.evaluate(command.episodes, final=True)
