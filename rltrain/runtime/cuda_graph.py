"""Turns a recorded step into a CUDA graph."""

from collections.abc import Callable

import torch

from rltrain.runtime.recording import Recording, define_replay


def graphed_step(recording: Recording, fuse: bool) -> Callable[[], object]:
    """Capture the step, over `torch.compile` if `fuse`, and leave every tensor as it was."""
    replay = define_replay(recording.source)
    if fuse:
        replay = torch.compile(replay, fullgraph=True, dynamic=False)
    originals = [tensor.clone() for tensor in recording.written]
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.device(recording.inputs[0].device):
            side_stream = torch.cuda.Stream()
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                for _ in range(2):  # libraries allocate on their first calls; a capture cannot
                    replay(*recording.inputs)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, stream=side_stream):
                replay(*recording.inputs)
    finally:
        for tensor, original in zip(recording.written, originals, strict=True):
            tensor.copy_(original)  # the warm-up calls really train
    return graph.replay
