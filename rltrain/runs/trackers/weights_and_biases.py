"""The tracker for Weights & Biases."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from rltrain.runs.trackers import TrackedRun
from rltrain.system.console import quoted


class WeightsAndBiases:
    """Charts against the metric `step`. W&B's own step cannot go back, as a resume may."""

    def __init__(self, run: TrackedRun) -> None:
        ours = {"RUN_ID": run.id, "NAME": run.name, "RUN_GROUP": run.group, "DIR": run.folder}
        chosen: Any = {key: os.environ.get(f"WANDB_{key}") or value for key, value in ours.items()}
        self._run: Any = wandb.init(
            id=chosen["RUN_ID"],
            name=chosen["NAME"],
            group=chosen["RUN_GROUP"],
            dir=chosen["DIR"],
            project=run.project or os.environ.get("WANDB_PROJECT") or "rltrain",
            tags=run.tags or None,
            resume="allow",
        )
        self._run.config.update(run.config, allow_val_change=True)
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")
        self._policies = wandb.Artifact(f"policy-{run.id}", type="model")
        # W&B buffers what it is given, and a kill may lose that. Only a closed offline run is sure
        # to hold its rows, so the file has the step at which the last one was closed.
        self._closed_at = run.folder / "wandb" / "closed-at-step"
        if self._run.offline:
            self.last_step = min(_read_step(self._closed_at), run.step)
            parts = quoted(str(Path(self._run.dir).parents[1]))  # a folder for each resume
            own = f"offline-run-*-{self._run.id}"  # a copy also has those of its original
            self.location = f"offline; to upload: wandb sync {parts}{os.sep}{own}"
        else:
            self.last_step = min(int(self._run.summary.get("step", 0)), run.step)
            self.location = str(self._run.url)
        self._note_last_step()

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({**metrics, "step": step})
        self.last_step = step

    def add_video(self, step: int, path: Path) -> None:
        """Show the video under `video`, or for a task under `video-taskN`."""
        name = "video" + path.stem.lstrip("0123456789")
        self._run.log({name: wandb.Video(str(path), format="mp4"), "step": step})

    def add_policy(self, path: Path) -> None:
        self._policies.add_file(str(path))

    def close(self, status: str) -> None:
        """Upload the rest, and end the run."""
        if self._policies.manifest.entries:
            self._run.log_artifact(self._policies)
        self._run.summary["status"] = status
        self._run.finish(exit_code=int(status == "failed"))
        self._note_last_step()

    def _note_last_step(self) -> None:
        with suppress(FileNotFoundError):  # the run's folder has been moved
            self._closed_at.parent.mkdir(exist_ok=True)
            self._closed_at.write_text(str(self.last_step), encoding="utf-8")


def _read_step(path: Path) -> int:
    try:
        return int(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return 0
