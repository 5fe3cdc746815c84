"""Videos of a policy, from envs of their own."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from rltrain.envs.cameras import AtariCamera, Camera
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.video import Video
from rltrain.networks.actor import Actor
from rltrain.runtime import ranks
from rltrain.runtime.seeds import Seeds
from rltrain.training.acting import Acting
from rltrain.training.evaluation import Evaluator


class Filming:
    """Plays an episode of each task, from the first start of an evaluation."""

    def __init__(
        self,
        envs: VectorEnv,
        cameras: Sequence[Camera | AtariCamera],
        actor: Actor,
        device: torch.device,
        seeds: Seeds,
        deterministic: bool,
        seconds: float,
    ) -> None:
        Video()  # a missing encoder shows now, not at the first evaluation
        self._cameras, acting = cameras, Acting(actor, envs, device)
        steps = math.ceil(seconds * max(camera.steps_per_second for camera in cameras))
        self._player = Evaluator(envs, acting, seeds, deterministic, steps, None, lambda _: None)

    def film(self, path: Path, *, final: bool) -> list[Path]:
        """Play and save the videos."""
        return self.save(self.play(final=final), path)

    def play(self, *, final: bool, stop: Callable[[], object] = lambda: None) -> list[Video]:
        """A video of each task, or none if `stop` asks to end early."""
        videos = [Video() for _ in self._cameras]
        for camera, video in zip(self._cameras, videos, strict=True):
            camera.screen = video
        return videos if self._player.evaluate(len(videos), final=final, stop=stop) else []

    def save(self, videos: Sequence[Video], path: Path) -> list[Path]:
        """With several tasks, each has a file, whose name ends in its number."""
        paths = [path.with_stem(f"{path.stem}-task{task}") for task in range(len(videos))]
        paths = paths if len(paths) > 1 else [path]
        if ranks.leads():
            for video, own_path in zip(videos, paths, strict=True):
                video.save(own_path)
        return paths
