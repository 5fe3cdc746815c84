"""`rltrain eval`: the scores of a policy, or of each of several runs."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from rltrain.cli.arguments import read_flags
from rltrain.cli.policy_envs import Subject
from rltrain.cli.scoring import ScoringOptions, score
from rltrain.config.migrations import notices_of_old_rules
from rltrain.config.secrets import hidden
from rltrain.envs.spec import EnvOptions, env_name, is_scripted
from rltrain.errors import BadInput, RunFailure
from rltrain.reports.catalogue import distinct_runs, finished_runs
from rltrain.reports.text import aligned, counted, printable
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.labelled import LabelledResult, check_label, result_file, write_result
from rltrain.runs.sampling_gap import sampling_notice
from rltrain.runs.stored_config import read_stored_config
from rltrain.runs.terminal import Terminal, format_score, format_scores, further_fields, short_name
from rltrain.system.console import quoted, show
from rltrain.system.failures import print_failure
from rltrain.training.evaluator import Scores

HELP = """\
rltrain eval RUN_OR_SWEEP_OR_POLICY... [KEY=VALUE...] [--json]

Plays episodes with each policy, by default from the starts of its run's final evaluation.
A controller or `random` plays as the first policy beside it does, or else in the env of env=.

  rltrain eval runs/pendulum checkpoint=best episodes=20
  rltrain eval ./pid.py:control env=Pendulum-v1
  rltrain eval runs/sweep label=heavy env.kwargs.g=12

  checkpoint=last      or best
  episodes=100
  deterministic=false  samples the actions; by default as in the run
  seed=N               picks the starts; by default the run's
  env=NAME, env.KEY=X  another env with the same spaces, or other settings of it
  label=LABEL          each run keeps its result, for rltrain compare curve=LABEL
  length_cap=N         steps after which an episode is cut; by default the run's
  device=cpu           a torch device, for the policy and a batched env
  video=true           films an episode; or FILE.mp4. video_seconds=60 cuts it
  render=true          plays in a window
  trust_code=true      lets a lone policy file import the code that it names
  --json               prints one object, or for a sweep or several runs a list"""
_SCORING = {"checkpoint", "episodes", "deterministic", "seed", "length_cap", "env"}  # of the keys

Named = Path | str  # a run or a policy file, or else the name of a controller or `random`


class EvalCommand(ScoringOptions):
    label: str | None = None
    video: bool | str = False


def main(words: Sequence[str]) -> int:
    flags, terminal = read_flags(words, json=True), Terminal()
    paths, command = _read_words(flags.words, terminal)
    is_one = len(paths) == 1 and not _holds_runs(paths[0])
    policies = paths if is_one else _policies_in(paths, terminal)
    _check_keys(policies, command, terminal)
    with redirect_stdout(sys.stderr):  # an env's prints are not results
        if is_one:
            rows = [_evaluate(policies[0], policies, command, terminal)]
        else:
            rows = _evaluate_each(policies, command, terminal)
    if flags.json:
        show(json.dumps(rows[0] if is_one else rows))
    elif rows:
        show(printable(format_scores(rows[0])) if is_one else _table(rows))
    if command.label and rows:
        compared = " ".join(map(quoted, [*map(str, paths), f"curve={command.label}"]))
        terminal.say(printable(f"Kept for: rltrain compare {compared}"))
    return 0 if len(rows) == len(policies) else 1


def _read_words(words: Sequence[str], terminal: Terminal) -> tuple[list[Named], EvalCommand]:
    """A job's folder, such as `seed=1`, looks like a key. The first word is always a path."""
    if not words or (_is_key(words[0]) and not os.path.lexists(words[0])):
        raise BadInput(
            "Name a run's folder, a policy file or a controller: rltrain eval RUN_OR_POLICY"
        )
    paths, overrides = [words[0]], list[str]()
    for word in words[1:]:
        exists = os.path.lexists(Path(word).expanduser())
        if exists and _is_key(word):
            terminal.notify(f"{word} is read as a key. For the folder, write ./{word}.")
        is_path = not _is_key(word) and (exists or "=" not in word or "/" in word.split("=")[0])
        (paths if is_path else overrides).append(word)
    labels = [word for word in overrides if word.startswith("label=")]  # text, even label=3
    others = [word for word in overrides if word not in labels]
    command = EvalCommand.read(others, **dict(word.split("=", 1) for word in labels))
    return [x if is_scripted(x) else Path(x).expanduser() for x in paths], command


def _is_key(word: str) -> bool:
    key, equals, _ = word.partition("=")
    return bool(equals) and key.partition(".")[0] in EvalCommand.model_fields


def _holds_runs(path: Named) -> bool:
    """Whether it is a folder to search, such as a sweep's, and not one policy's own."""
    if isinstance(path, str):
        return False
    is_own = any(os.path.lexists(path / name) for name in ("last.pt", "best.pt"))
    return not (is_own or RunFolder(path).holds_run()) and path.is_dir()


def _policies_in(paths: list[Named], terminal: Terminal) -> list[Named]:
    """A run that is named counts in any state. Of those that are found, the finished ones do."""
    policies: dict[Named, Named] = {}
    for path in paths:
        if isinstance(path, str):
            policies[path] = path
            continue
        if not path.exists():
            raise BadInput(f"{path} does not exist. Give a run's folder or a policy file.")
        found = [path]
        if _holds_runs(path):
            runs = finished_runs(distinct_runs([path], terminal.notify), terminal.notify)
            found = [run.path for run in runs]
        for each in found:
            if policies.setdefault(each.resolve(), each) is not each:
                terminal.notify(f"{each} is given twice, and counts once.")
    return list(policies.values())


def _check_keys(policies: list[Named], command: EvalCommand, terminal: Terminal) -> None:
    """Refuse before the first episode what would lose a result after the last."""
    if len(policies) > 1 and isinstance(command.video, str):
        raise BadInput(f"Each policy would overwrite {command.video}. Use video=true.")
    paths = [path for path in policies if isinstance(path, Path)]
    if not paths:
        command.refuse_keys_for_policies(list(map(str, policies)))
    if command.label is None:
        return
    check_label(command.label)
    if len(paths) < len(policies):
        raise BadInput(
            "label= keeps a result in a run's folder, which a controller lacks. Leave it out here, "
            "and name it in rltrain compare with baselines=."
        )
    for path in filter(Path.exists, paths):
        if not RunFolder(path).holds_run():
            raise BadInput(f"label= keeps a result in a run's folder, but {path} is not one.")
        if not os.access(path, os.W_OK):
            raise BadInput(f"Cannot write to {path}. Copy the run, or leave label= out.")
    if earlier := sum(result_file(path, command.label).exists() for path in paths):
        terminal.notify(f"This replaces the result {command.label} of {counted(earlier, 'run')}.")


def _evaluate_each(
    policies: list[Named], command: EvalCommand, terminal: Terminal
) -> list[dict[str, Any]]:
    """A row for each policy that could be scored. One that cannot does not stop the others."""
    rows, refusals = [], 0
    for number, path in enumerate(policies, 1):
        terminal.say(printable(f"{number} of {len(policies)}: {path}"))
        try:
            with chdir(Path.cwd()):  # an env may change it
                rows.append({"dir": str(path), **_evaluate(path, policies, command, terminal)})
        except (BadInput, RunFailure) as error:
            refusals += isinstance(error, BadInput)
            print_failure(error)
    if refusals == len(policies):
        raise BadInput("No policy could be evaluated, for the reasons above.")
    return rows


def _table(rows: list[dict[str, Any]]) -> str:
    fields = list(dict.fromkeys(field for row in rows for field in further_fields(row)))
    header = ["dir", "episodes", "return", "std", *map(short_name, fields)]
    scores = ["return_mean", "return_std", *fields]
    cells = [
        [row["dir"], str(row["episodes"]), *(format_score(row.get(name)) for name in scores)]
        for row in rows
    ]
    return aligned([header, *cells], numeric=header[1:])


def _evaluate(path: Named, others: list[Named], command: EvalCommand, terminal: Terminal) -> Scores:
    """A controller plays as the first policy among `others` does."""
    if isinstance(path, Path):
        return _evaluate_policy(path, command.policy_subject(path), command, terminal)
    beside = next((command.policy_subject(x) for x in others if isinstance(x, Path)), None)
    video = _video_path(Path(f"{env_name(path)}.mp4"), command)
    return score(command.subject(path, beside), command, terminal, video)


def _evaluate_policy(
    path: Path, subject: Subject, command: EvalCommand, terminal: Terminal
) -> Scores:
    """The scores of a run or a policy file. With a label, the run keeps them."""
    folder, step = RunFolder(path), subject.origin["step"]
    info = folder.read_info() if folder.holds_run() else {}
    recorded = info.get("env_files", [])
    provenance.notice_changes([Path(file["path"]) for file in recorded], recorded, terminal.notify)
    provenance.notice_variables(info, terminal.notify)
    for notice in notices_of_old_rules(_config_of(folder, subject.env)):
        terminal.notify(notice)
    scores = score(subject, command, terminal, _video_path(path, command))
    is_as_trained = not command.env and step == info.get("step")
    gap = sampling_notice(info.get("sampled"), scores)
    _, deterministic, _ = command.with_defaults(subject.origin)
    if gap and is_as_trained and deterministic:
        terminal.notify(f"{gap} To score {path} as it samples, add deterministic=false.")
    if command.label:
        settings = command.model_dump(include=_SCORING, exclude_defaults=True)
        result = LabelledResult(step, info["step"], hidden(settings, told_apart=True), scores)
        write_result(folder.path, command.label, result)
    return scores


def _config_of(folder: RunFolder, env: EnvOptions) -> dict[str, Any]:
    """The run's config, or what a policy knows of it. Evaluating needs no config."""
    with suppress(BadInput):
        if folder.holds_run() and (stored := read_stored_config(folder)):
            return stored
    return {"env": env.model_dump()}


def _video_path(source: Path, command: EvalCommand) -> Path | None:
    if command.video is False:
        if command.video_seconds:
            raise BadInput("video_seconds needs video=true.")
        return None
    if command.video is True:
        in_run = source / "videos" / (command.checkpoint or "last")
        return (in_run if source.is_dir() else source).with_suffix(".mp4")
    if not command.video.endswith(".mp4"):
        raise BadInput(f"video={command.video} should be true, false or a file that ends in .mp4.")
    return Path(command.video).expanduser()
