"""Scores and films one subject, for `eval` and for the baselines of `compare`."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from rltrain.cli.policy_envs import PlayOptions, Subject
from rltrain.compile.compiler import Compiler
from rltrain.config.options import Count, Positive
from rltrain.data.episodes import Constraint
from rltrain.envs.cameras import filmed_envs, shown_envs
from rltrain.envs.spec import EnvContext, working_in
from rltrain.errors import BadInput
from rltrain.runs.terminal import Terminal
from rltrain.runtime.devices import checked_device, gpu_arithmetic, using_threads
from rltrain.runtime.stopping import timing_envs
from rltrain.training.envs import evaluation_envs, require_same_spaces
from rltrain.training.evaluator import Evaluator, Scores, VideoRecorder, evaluation_starts
from rltrain.training.sizes import refuse_too_many_envs

_WATCHED_EPISODES = 5  # in a window they play in real time


class ScoringOptions(PlayOptions):
    episodes: Count | None = None
    device: str = "cpu"
    video_seconds: Positive | None = None
    render: bool = False


def score(
    subject: Subject, options: ScoringOptions, terminal: Terminal, video: Path | None = None
) -> Scores:
    """By default from the starts of the final evaluation of the subject's run."""
    entrant, env, origin, notify = subject.entrant, subject.env, subject.origin, terminal.notify
    device = checked_device("device", "cpu" if options.device == "auto" else options.device)
    seeds, deterministic, cap = options.with_defaults(origin)
    episodes = options.episodes or (_WATCHED_EPISODES if options.render else 100)
    refuse_too_many_envs(env, min(env.num_envs, episodes))
    with ExitStack() as cleanup:
        if video and env.workdir not in (None, str(Path.cwd())):
            video = video.absolute()
        cleanup.enter_context(working_in(env.workdir, notify))
        starts = evaluation_starts(seeds, env.num_envs + len(env.tasks), final=True)
        cleanup.enter_context(using_threads(1))
        cleanup.enter_context(timing_envs(env.timeout))
        if device.type == "cuda":
            cleanup.enter_context(gpu_arithmetic("fp32"))
        seeds.seed_globals()
        if video:
            _check_writable(video)
            filmed, cameras = filmed_envs(env, entrant.history(), starts)
            with closing(filmed):
                require_same_spaces(filmed, entrant.needs)
                playing = entrant.playing(filmed, device, notify), seeds, deterministic
                recorder = VideoRecorder(filmed, cameras, *playing, options.video_seconds or 60)
                for file in recorder.film(video, final=True):
                    terminal.say(f"Wrote {file}")
            seeds.seed_globals()
        if options.render:
            envs = shown_envs(env, entrant.history(), starts)
            cleanup.callback(envs.close)
            require_same_spaces(envs, entrant.needs)
        else:
            context = EnvContext(starts, needs_cost=bool(origin["constraint"]), length_cap=cap)
            envs = evaluation_envs(env, episodes, entrant.needs, device, cleanup, notify, context)
        scoring = deterministic, cap, origin["constraint"] and Constraint(**origin["constraint"])
        acting = entrant.playing(envs, device, notify)
        if origin.get("compiled"):  # so that it rounds as the run's own evaluations did
            acting.add_play_to(compiler := Compiler())
            compiler.compile_or_say_why("Evaluating", notify)
        evaluator = Evaluator(envs, acting, seeds, *scoring, notify)
        with terminal.evaluating("evaluating") as evaluator.on_progress:
            return evaluator.evaluate(episodes, final=True)


def _check_writable(path: Path) -> None:
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(f"Cannot write {path}. Name another file: video=FILE.mp4")
