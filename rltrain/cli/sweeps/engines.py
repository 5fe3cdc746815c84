"""Runs jobs through another of Hydra's launchers, such as Slurm's or Ray's."""

import os
import shutil
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus, env_override
from hydra.types import HydraContext
from omegaconf import DictConfig

from rltrain.cli.hydra.composer import hydra_errors
from rltrain.errors import BadInput, RunFailure
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, Order, Outcome
from rltrain.sweeps.pool import run_jobs
from rltrain.system.signals import STOP_SIGNALS


def prepare(launcher: DictConfig, at_once: int | None) -> None:
    """Refuse a launcher that cannot work here, and hand it `jobs`."""
    name, here = launcher._target_.rpartition(".")[2], "to run here, use hydra/launcher=processes"
    if launcher._target_ not in Plugins.instance().class_name_to_class:
        raise BadInput(f"Hydra's {name} is not installed. Install its extra; {here}.")
    if name == "SlurmLauncher" and not shutil.which("sbatch"):
        raise BadInput(f"This machine has no sbatch. Submit from a Slurm login node; {here}.")
    if at_once:
        if not (keys := {"array_parallelism", "n_jobs"} & set(launcher)):
            raise BadInput(f"jobs has no effect on Hydra's {name}. Remove it; {here}.")
        launcher[keys.pop()] = at_once


def launch(
    config: DictConfig, context: HydraContext, order: Order, jobs: Sequence[Job]
) -> list[Outcome]:
    order = replace(order, folder=order.folder.absolute())
    task = _Task(order, [job.name for job in jobs], [job.overrides for job in jobs], os.getpid())
    with hydra_errors():
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
    try:
        results = launcher.launch([job.overrides for job in jobs], initial_job_idx=0)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise RunFailure(
            f"The launcher could not submit a job, or lost one: {reason}\n"
            "Jobs that it has submitted go on. Once they have ended, resume the sweep."
        ) from None
    return [
        result.return_value
        if result.status is JobStatus.COMPLETED
        else Outcome.read(order.folder / job.name, cause=str(result._return_value))
        for job, result in zip(jobs, results, strict=True)
    ]


@dataclass
class _Task:
    """Pickled for each job, so it leaves the configs in `sweep.json`."""

    order: Order
    names: list[str]
    overrides: list[list[str]]
    launcher_pid: int
    stopped: bool = False

    def __call__(self, config: Any) -> Outcome:
        number = HydraConfig.get().job.num
        job = SweepFolder(self.order.folder).jobs()[self.names[number]]
        job = replace(job, overrides=self.overrides[number])
        if "SUBMITIT_EXECUTOR" in os.environ:
            return _run_preemptible(
                replace(self.order, started=psutil.Process().create_time()), job
            )
        from rltrain.cli.sweeps.worker import train_job

        if os.getpid() != self.launcher_pid:
            # Ray and Joblib give a worker its share in this variable.
            with env_override({"RLTRAIN_CORES": os.environ.get("OMP_NUM_THREADS", "")}):
                return train_job(replace(self.order, started=time.time()), job)
        if self.stopped:  # Hydra's basic launcher runs the jobs right here, one by one
            return Outcome.read(self.order.folder / job.name)
        outcome = train_job(self.order, job)
        self.stopped = outcome.stop is not None
        return outcome


def _run_preemptible(order: Order, job: Job) -> Outcome:
    """Save on a signal, and only then let submitit have it.

    Submitit requeues the job on SIGUSR2. It sits out a SIGTERM, since Slurm sends one both to
    cancel and to preempt, and so does the run. The run has a process of its own, so that its
    crash is an outcome and not a lost job.
    """
    received: list[int] = []
    while True:
        theirs = {n: signal.signal(n, lambda n, _: received.append(n)) for n in STOP_SIGNALS}
        try:
            events = list(run_jobs(order, [job], 1, None, must_stop=lambda: received))
        finally:
            for number, handler in theirs.items():
                signal.signal(number, handler)
        outcome = (events and events[-1][1]) or Outcome.read(order.folder / job.name)
        if not received or outcome.status == "finished":
            return outcome
        while received:
            signal.raise_signal(received.pop(0))
