"""What a sweep's child processes do: check the jobs, or train one."""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from rltrain.errors import NO_ROOM, BadInput, Interrupted, RunFailure
from rltrain.runs.folder import RunFolder
from rltrain.runs.settings import learning_settings
from rltrain.runtime.ranks import available_cores
from rltrain.runtime.stopping import Stop
from rltrain.sweeps.job import BadJob, Job, JobResult, Machine, SweepContext
from rltrain.system.failures import print_failure, scrubbed
from rltrain.system.signals import handle_stop_signals, ignore_stop_signals
from rltrain.training.requests import make_request
from rltrain.training.runner import Request, check, rehearse, train

Send = Callable[[Any], None]


def check_jobs(context: SweepContext, jobs: Sequence[Job], rehearsing: bool, send: Send) -> None:
    """Sends the machine and each job with its config as a run stores it, or a `BadJob`."""
    handle_stop_signals(signal.SIG_DFL, [signal.SIGTERM])
    send(Machine(available_cores(), torch.cuda.device_count()))
    kinds = {}
    try:
        for job in jobs:
            request = _request(context, job, job.values)
            check(request)
            finished = _is_finished(context, job, request)
            previous = request.previous_config
            stored = (previous if finished and previous else request.config).stored()
            send(replace(job, values=stored, finished=finished, chosen=None))
            if rehearsing and not finished:
                kinds[repr(stored | {"seed": 0})] = job, request.config
        for job, config in kinds.values():  # noqa: B007 (a refusal names the job)
            with suppress(RunFailure):  # that is the job's own to report
                rehearse(config)
    except BadInput as error:
        send(BadJob(job.name, str(error)))
    except Exception as error:
        print_failure(error)


def train_in_child(context: SweepContext, job: Job, send: Send) -> None:
    """Sends the step and the mean return at each log, and then the result."""
    try:
        handle_stop_signals(_interrupt_once)
        result = train_job(context, job, lambda row: send((row["step"], row.get("episode/return"))))
        ignore_stop_signals()
    except Interrupted as interrupt:
        ignore_stop_signals()
        result = _interrupted(context, job, interrupt)
    send(result)


def train_job(context: SweepContext, job: Job, listen: Send = lambda row: None) -> JobResult:
    """Start the job's run or go on with it. `listen` gets each log's row."""

    def callback(row: dict[str, float]) -> bool:
        listen(row)
        return job.callback is None or job.callback(row)

    # The folder has been checked, so a run in it is this job's own, from before a requeue.
    values = job.values | {"resume": "auto", "time_limit": context.time_limit}
    path = (context.folder / job.name).absolute()
    try:
        request = _request(context, job, values)
        run = train(replace(request, callback=callback, started=context.started))
    except Interrupted as interrupt:
        return _interrupted(context, job, interrupt)
    except Exception as error:  # one job's failure stops no other
        print_failure(error)
        cause = f" {error.__cause__!r}" if error.__cause__ else ""
        result = JobResult.read(path, cause=scrubbed(f"{str(error) or repr(error)}{cause}"))
        return replace(result, lacked_room=_lacked_room(error))
    return JobResult.read(path if path.exists() else run.dir, stop=run.stop)  # it may have moved


def _lacked_room(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return True
    return error is not None and _lacked_room(error.__cause__ or error.__context__)


def _request(context: SweepContext, job: Job, values: dict[str, Any]) -> Request:
    typed = (word.lstrip("+~").partition("=")[0] for word in job.overrides)
    keys = [key for key in typed if key != "jobs"]
    values = values | {"dir": str(context.folder / job.name)}
    return make_request(values, context.command, keys, job.chosen)


def _is_finished(context: SweepContext, job: Job, request: Request) -> bool:
    """Whether it has done all that is asked. A change of device or interval asks nothing more."""
    if request.previous_config is None:
        return False
    before, now = (
        learning_settings(each.stored()) for each in (request.previous_config, request.config)
    )
    if before.pop("steps") < now.pop("steps") or before != now:
        return False
    return RunFolder(context.folder / job.name).read_info()["status"] == "finished"


def _interrupted(context: SweepContext, job: Job, interrupt: Interrupted) -> JobResult:
    number = interrupt.signal_number
    stop = Stop(signal.Signals(number).name, 128 + number)
    return JobResult.read(context.folder / job.name, stop=stop)


def _interrupt_once(number: int, frame: FrameType | None) -> None:
    """A job may get a stop twice: from the terminal or Slurm, and from the sweep."""
    ignore_stop_signals()
    raise Interrupted(number)
