"""Divides the machine among the jobs that run at once."""

import os
from dataclasses import dataclass

from rltrain.sweeps.job import Job


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int

    def share(self, job: Job, slot: int, slots: int) -> dict[str, str]:
        """The environment variables that hold `job` to its part.

        Every job gets as many cores, so its result does not depend on the slot that was free.
        """
        share = {"RLTRAIN_CORES": str(max(self.cores // slots, 1))}
        names_its_gpu = any(":" in job.values["device"][key] for key in ("training", "inference"))
        if self.gpus > 1 and not names_its_gpu:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            turn = slot % self.gpus
            share["CUDA_VISIBLE_DEVICES"] = visible.split(",")[turn] if visible else str(turn)
        return share
