"""`rltrain eval`: the scores of a policy, or of each of several runs."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, chdir, closing, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from rltrain.cli.arguments import read_flags
from rltrain.cli.policy_envs import PlayOptions
from rltrain.collecting.acting import Acting
from rltrain.compile.compiler import Compiler
from rltrain.config.migrations import notices_of_old_rules
from rltrain.config.options import Count, Positive
from rltrain.config.secrets import hidden
from rltrain.data.episodes import Constraint
from rltrain.envs.cameras import filmed_envs, shown_envs
from rltrain.envs.spec import EnvContext, EnvOptions, working_in
from rltrain.errors import BadInput, RunFailure
from rltrain.policy.trained import Policy
from rltrain.reports.catalogue import distinct_runs, finished_runs
from rltrain.reports.text import aligned, counted, printable
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.labelled import LabelledResult, check_label, result_file, write_result
from rltrain.runs.sampling_gap import sampling_notice
from rltrain.runs.stored_config import read_stored_config
from rltrain.runs.terminal import Terminal, format_score, format_scores, further_fields, short_name
from rltrain.runtime.devices import checked_device, gpu_arithmetic, using_threads
from rltrain.runtime.stopping import timing_envs
from rltrain.runtime.transfer import HOST, Replica
from rltrain.system.console import quoted, show
from rltrain.system.failures import print_failure
from rltrain.training.envs import evaluation_envs, require_same_spaces
from rltrain.training.evaluator import Evaluator, Scores, VideoRecorder, evaluation_starts
from rltrain.training.offline import architecture_in
from rltrain.training.sizes import refuse_too_many_envs

HELP = """\
rltrain eval RUN_OR_SWEEP_OR_POLICY... [KEY=VALUE...] [--json]

Plays episodes with each policy, by default from the starts of its run's final evaluation.

  rltrain eval runs/pendulum checkpoint=best episodes=20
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
_WATCHED_EPISODES = 5  # in a window they play in real time
_SCORING = {"checkpoint", "episodes", "deterministic", "seed", "length_cap", "env"}  # of the keys


class EvalCommand(PlayOptions):
    label: str | None = None
    episodes: Count | None = None
    device: str = "cpu"
    video: bool | str = False
    video_seconds: Positive | None = None
    render: bool = False


def main(words: Sequence[str]) -> int:
    flags, terminal = read_flags(words, json=True), Terminal()
    paths, command = _read_words(flags.words, terminal)
    is_one = len(paths) == 1 and not _holds_runs(paths[0])
    policies = paths if is_one else _policies_in(paths, terminal)
    _check_keys(policies, command, terminal)
    with redirect_stdout(sys.stderr):  # an env's prints are not results
        if is_one:
            rows = [_evaluate(policies[0], command, terminal)]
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


def _read_words(words: Sequence[str], terminal: Terminal) -> tuple[list[Path], EvalCommand]:
    """A job's folder, such as `seed=1`, looks like a key. The first word is always a path."""
    if not words or (_is_key(words[0]) and not os.path.lexists(words[0])):
        raise BadInput("Name a run's folder or a policy file: rltrain eval RUN_OR_POLICY")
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
    return [Path(path).expanduser() for path in paths], command


def _is_key(word: str) -> bool:
    key, equals, _ = word.partition("=")
    return bool(equals) and key.partition(".")[0] in EvalCommand.model_fields


def _holds_runs(path: Path) -> bool:
    """Whether it is a folder to search, such as a sweep's, and not one policy's own."""
    is_own = any(os.path.lexists(path / name) for name in ("last.pt", "best.pt"))
    return not (is_own or RunFolder(path).holds_run()) and path.is_dir()


def _policies_in(paths: list[Path], terminal: Terminal) -> list[Path]:
    """A run that is named counts in any state. Of those that are found, the finished ones do."""
    policies: dict[Path, Path] = {}
    for path in paths:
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


def _check_keys(policies: list[Path], command: EvalCommand, terminal: Terminal) -> None:
    """Refuse before the first episode what would lose a result after the last."""
    if len(policies) > 1 and isinstance(command.video, str):
        raise BadInput(f"Each policy would overwrite {command.video}. Use video=true.")
    if command.label is None:
        return
    check_label(command.label)
    for path in filter(Path.exists, policies):
        if not RunFolder(path).holds_run():
            raise BadInput(f"label= keeps a result in a run's folder, but {path} is not one.")
        if not os.access(path, os.W_OK):
            raise BadInput(f"Cannot write to {path}. Copy the run, or leave label= out.")
    if earlier := sum(result_file(path, command.label).exists() for path in policies):
        terminal.notify(f"This replaces the result {command.label} of {counted(earlier, 'run')}.")


def _evaluate_each(
    policies: list[Path], command: EvalCommand, terminal: Terminal
) -> list[dict[str, Any]]:
    """A row for each policy that could be scored. One that cannot does not stop the others."""
    rows, refusals = [], 0
    for number, path in enumerate(policies, 1):
        terminal.say(printable(f"{number} of {len(policies)}: {path}"))
        try:
            with chdir(Path.cwd()):  # an env may change it
                rows.append({"dir": str(path), **_evaluate(path, command, terminal)})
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


def _evaluate(path: Path, command: EvalCommand, terminal: Terminal) -> Scores:
    """The scores of a run or a policy file. With a label, the run keeps them."""
    (policy, env), folder = command.load(path), RunFolder(path)
    info = folder.read_info() if folder.holds_run() else {}
    recorded = info.get("env_files", [])
    provenance.notice_changes([Path(file["path"]) for file in recorded], recorded, terminal.notify)
    provenance.notice_variables(info, terminal.notify)
    for notice in notices_of_old_rules(_config_of(folder, env)):
        terminal.notify(notice)
    scores = _play(policy, env, _video_path(path, command), command, terminal)
    is_as_trained = not command.env and policy.origin["step"] == info.get("step")
    gap = sampling_notice(info.get("sampled"), scores)
    _, deterministic, _ = command.with_defaults(policy)
    if gap and is_as_trained and deterministic:
        terminal.notify(f"{gap} To score {path} as it samples, add deterministic=false.")
    if command.label:
        settings = command.model_dump(include=_SCORING, exclude_defaults=True)
        settings = hidden(settings, told_apart=True)
        result = LabelledResult(policy.origin["step"], info["step"], settings, scores)
        write_result(folder.path, command.label, result)
    return scores


def _play(
    policy: Policy, env: EnvOptions, video: Path | None, command: EvalCommand, terminal: Terminal
) -> Scores:
    origin = policy.origin
    architecture = architecture_in(env, policy.model.architecture, origin)
    device = checked_device("device", "cpu" if command.device == "auto" else command.device)
    seeds, deterministic, cap = command.with_defaults(policy)
    episodes = command.episodes or (_WATCHED_EPISODES if command.render else 100)
    refuse_too_many_envs(env, min(env.num_envs, episodes))
    with ExitStack() as cleanup:
        if video and env.workdir not in (None, str(Path.cwd())):
            video = video.absolute()
        cleanup.enter_context(working_in(env.workdir, terminal.notify))
        starts = evaluation_starts(seeds, env.num_envs + len(env.tasks), final=True)
        cleanup.enter_context(using_threads(1))
        cleanup.enter_context(timing_envs(env.timeout))
        if device.type == "cuda":
            cleanup.enter_context(gpu_arithmetic("fp32"))
        actor = Replica(policy.model.actor, HOST, device).module
        seeds.seed_globals()
        if video:
            _check_writable(video)
            filmed, cameras = filmed_envs(env, architecture.network.history(), starts)
            with closing(filmed):
                require_same_spaces(filmed, architecture)
                playing = actor, device, seeds, deterministic, command.video_seconds or 60
                for file in VideoRecorder(filmed, cameras, *playing).film(video, final=True):
                    terminal.say(f"Wrote {file}")
            seeds.seed_globals()
        if command.render:
            envs = shown_envs(env, architecture.network.history(), starts)
            cleanup.callback(envs.close)
            require_same_spaces(envs, architecture)
        else:
            context = EnvContext(starts, needs_cost=bool(origin["constraint"]))
            envs = evaluation_envs(
                env, episodes, architecture, device, cleanup, terminal.notify, context
            )
        scoring = deterministic, cap, origin["constraint"] and Constraint(**origin["constraint"])
        acting = Acting(actor, envs, device)
        if origin.get("compiled"):  # so that it rounds as the run's own evaluations did
            acting.add_play_to(compiler := Compiler())
            compiler.compile_or_say_why("Evaluating", terminal.notify)
        evaluator = Evaluator(envs, acting, seeds, *scoring, terminal.notify)
        with terminal.evaluating("evaluating") as evaluator.on_progress:
            return evaluator.evaluate(episodes, final=True)


def _config_of(folder: RunFolder, env: EnvOptions) -> dict[str, Any]:
    """The run's config, or what a policy knows of it. Evaluating needs no config."""
    with suppress(BadInput):
        if folder.holds_run() and (stored := read_stored_config(folder)):
            return stored
    return {"env": env.model_dump()}


def _check_writable(path: Path) -> None:
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(f"Cannot write {path}. Name another file: video=FILE.mp4")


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
