"""Turns a recorded function into a CUDA graph, or into one on each side of a call on the host."""

import gc
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.python_replay import PythonReplay, Segment
from rltrain.compile.recording import Recording, in_turn
from rltrain.compile.torch_private import DispatchMode

_REPEATABLE_TAGS = {"pointwise", "reduction"}  # torch's tags for operations that always repeat
# Beside those and views. One that is missing here costs only speed.
_REPEATABLE = {
    *("mm", "addmm", "bmm", "baddbmm", "native_layer_norm", "native_layer_norm_backward"),
    *("_softmax", "_softmax_backward_data", "_log_softmax", "_log_softmax_backward_data"),
    *("softplus_backward", "elu_backward", "index", "gather", "cat", "stack", "copy_", "_to_copy"),
    *("_unsafe_view", "select_backward", "slice_backward", "arange", "scalar_tensor"),
    *("zeros", "zeros_like", "new_zeros", "ones_like", "full_like"),
}


class GraphedFunction:
    """The function as graphs, over `torch.compile` if `fuse`. Capturing changes no tensor."""

    def __init__(self, recording: Recording, fuse: bool) -> None:
        self._replay = PythonReplay(recording)  # a graph holds only the addresses of its tensors
        self._fuse, self._functions = fuse, dict[Segment, Callable[..., None]]()
        originals = [tensor.clone() for tensor in recording.written]
        calls: list[Callable[[], object]] = []
        try:
            with torch.cuda.device(recording.live[0].device):
                for on_the_host, group in itertools.groupby(self._replay.schedule, callable):
                    parts: list[Any] = list(group)
                    calls += parts if on_the_host else [self._capture(parts)]
        finally:
            for tensor, original in zip(recording.written, originals, strict=True):
                tensor.copy_(original)  # the warm-up calls really train
        self._run = in_turn(calls)

    def __call__(self) -> None:
        self._run()

    def _capture(self, parts: Sequence[tuple[Segment, list[Tensor]]]) -> Callable[[], object]:
        calls = [partial(self._function(segment, inputs), *inputs) for segment, inputs in parts]
        return capture(in_turn(calls), warm_ups=2)

    def _function(self, segment: Segment, inputs: list[Tensor]) -> Callable[..., None]:
        if segment not in self._functions:
            replay = plain = segment.define()
            # A loop's inputs share storages, which torch.compile mistrusts.
            if self._fuse and not segment.is_in_a_loop:
                # Otherwise it picks kernels by timing them, and each sums in its own order.
                options: dict[str, Any] = {"deterministic": True}
                replay = torch.compile(plain, fullgraph=True, dynamic=False, options=options)
            trial = partial(plain, *inputs)
            self._functions[segment] = on_usual_kernels_if_repeatable(replay, trial)
        return self._functions[segment]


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


def on_usual_kernels_if_repeatable(
    function: Callable[..., None], trial: Callable[[], object]
) -> Callable[..., None]:
    """`function`, without the deterministic kernels if `trial` shows that it has no need of them.

    `trial` runs the same operations, and is called once. A run on a GPU asks torch for
    deterministic kernels. torch then sorts before every `scatter_add`, also of whole numbers, whose
    sum is the same in any order. That would slow categorical critics.
    """
    with _Watch() as watch:
        trial()
    if not watch.repeats:
        return function

    def run(*inputs: torch.Tensor) -> None:
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("default")
        try:
            function(*inputs)
        finally:
            torch.set_deterministic_debug_mode(mode)

    return run


class _Watch(DispatchMode):
    repeats = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tags = op.overloadpacket.__name__, {tag.name for tag in op.tags}
        if name == "scatter_add":
            self.repeats &= not args[0].is_floating_point()
        else:
            self.repeats &= op.is_view or name in _REPEATABLE or bool(tags & _REPEATABLE_TAGS)
        return op(*args, **(kwargs or {}))
