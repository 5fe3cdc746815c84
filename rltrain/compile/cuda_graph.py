"""Turns a recorded step into a CUDA graph, or into one on each side of a call on the host."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from rltrain.compile.recording import Recording, Segment, define_replay, in_turn
from rltrain.compile.repeatable import on_usual_kernels_if_repeatable


def graphed_step(recording: Recording, fuse: bool) -> Callable[[], object]:
    """Capture the step, over `torch.compile` if `fuse`, and leave every tensor as it was."""
    originals = [tensor.clone() for tensor in recording.written]
    calls: list[Callable[[], object]] = []
    waiting: list[Segment] = []
    try:
        with torch.cuda.device(recording.live[0].device):
            for segment in recording.segments:
                waiting.append(segment)
                if segment.then:
                    calls += [_capture(waiting, fuse), segment.then]
                    waiting = []
            calls.append(_capture(waiting, fuse))
    finally:
        for tensor, original in zip(recording.written, originals, strict=True):
            tensor.copy_(original)  # the warm-up calls really train
    return _Holding(in_turn(calls), recording)


class _Holding:
    """A graph holds addresses only, so something has to keep the tensors between segments."""

    def __init__(self, call: Callable[[], object], recording: Recording) -> None:
        self._call, self._recording = call, recording

    def __call__(self) -> None:
        self._call()


def _capture(segments: Sequence[Segment], fuse: bool) -> Callable[[], object]:
    segments = [segment for segment in segments if segment.turns[0]]  # a step may end in a loop
    replays = [_replay_of(segment, fuse) for segment in segments]

    def run() -> None:
        for segment, replay in zip(segments, replays, strict=True):
            for inputs in segment.turns:
                replay(*inputs)

    return capture(run, warm_ups=2)


def _replay_of(segment: Segment, fuse: bool) -> Callable[..., None]:
    replay = plain = define_replay(segment.source)
    if fuse and len(segment.turns) == 1:  # a loop's inputs share storages, which it mistrusts
        # Otherwise it picks kernels by timing them, and each sums in its own order.
        options: dict[str, Any] = {"deterministic": True}
        replay = torch.compile(plain, fullgraph=True, dynamic=False, options=options)
    return on_usual_kernels_if_repeatable(replay, trial=partial(plain, *segment.turns[0]))


def capture(run: Callable[[], object], warm_ups: int) -> Callable[[], object]:
    """Capture `run` as a CUDA graph, and return the function that replays it.

    Only the warm-up calls do the work. Libraries allocate in them, which a capture cannot.
    """
    graph, side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(warm_ups):
            run()
    torch.cuda.synchronize()
    gc.collect()  # freeing an earlier run's graph in the middle of a capture would spoil it
    with torch.cuda.graph(graph, stream=side_stream):
        run()
    return graph.replay
