"""Records a step as segments of straight-line torch operations.

A *step* is a function without arguments or result that works in place on tensors which outlive
it. It reads no value back to Python, draws no random number and keeps its shapes. Such a function
can be replayed from a record of one call, which is what native code and CUDA graphs both are.

Every storage that the step touches becomes an input of the record, so parameters and buffers stay
live without being declared. Python numbers become part of its source. A step is one segment,
unless it calls `each` or `on_host`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrain.compile.recorder import Draft, Recorder, Untraceable
from rltrain.compile.torch_private import current_dispatch_mode
from rltrain.compile.trace import Event

Step = Callable[[], None]
Code = Callable[[list[Tensor]], object]  # runs a segment on a list of inputs

_calling_host = ContextVar("calling the host", default=True)


@dataclass(frozen=True)
class Segment:
    source: str  # defines `replay(*inputs)`
    turns: list[list[Tensor]]  # the flat inputs of each call; a loop has several
    then: Callable[[], object] | None  # runs after it, on the host


@dataclass(frozen=True)
class Recording:
    """A step in two forms: Python source for CUDA graphs, and plain data for native code."""

    segments: list[Segment]
    trace: list[Event]
    live: list[Tensor]  # flat views of the storages that outlive the step
    written: list[Tensor]  # those that a call changes

    def sources(self) -> list[str]:
        return [segment.source for segment in self.segments]

    def playback(self, codes: Sequence[Code]) -> Callable[[], object]:
        """The step again, from the code of each segment."""
        calls: list[Callable[[], object]] = []
        for segment, code in zip(self.segments, codes, strict=True):
            calls += [functools.partial(code, inputs) for inputs in segment.turns]
            calls += [segment.then] if segment.then else []
        return in_turn(calls)


def each(body: Callable[..., None], *sequences: Tensor, reverse: bool = False) -> None:
    """Call `body`, which works in place, on the rows of the contiguous `sequences`.

    A recording holds the body once, so build time does not grow with their length.
    """
    if isinstance(recorder := current_dispatch_mode(), Recorder):
        recorder.loop(body, sequences, reverse)
        return
    turns = range(len(sequences[0]))
    for turn in reversed(turns) if reverse else turns:
        body(*(sequence[turn] for sequence in sequences))


def on_host(function: Callable[[Tensor], object], tensor: Tensor) -> None:
    """Call `function`, which may change `tensor` in place, between two compiled segments."""
    if isinstance(recorder := current_dispatch_mode(), Recorder):
        recorder.call_on_host(function, tensor)
    elif _calling_host.get():
        function(tensor)


@contextmanager
def without_host_calls() -> Iterator[None]:
    """Skip every `on_host`, so that a trial run of a step does not wait for other ranks."""
    token = _calling_host.set(False)
    try:
        yield
    finally:
        _calling_host.reset(token)


def record(step: Step) -> Recording:
    """Record `step`, leaving every tensor as it was."""
    first, second = _record_once(step), _record_once(step)
    if list(first.live) != list(second.live):
        raise Untraceable("it replaces a tensor between calls instead of changing it in place")
    if list(map(Draft.source, first.drafts)) != list(map(Draft.source, second.drafts)):
        raise Untraceable("it depends on a Python value that changes between calls")
    if len({tensor.device.type for tensor in first.live.values()}) > 1:
        raise Untraceable("it mixes tensors from different devices")
    segments = [Segment(draft.source(), _turns(draft), draft.then) for draft in first.drafts]
    written = [first.live[storage] for storage in first.originals]
    return Recording(segments, first.trace, list(first.live.values()), written)


def define_replay(source: str) -> Callable[..., None]:
    """The function that a segment recorded in this run describes."""
    namespace: dict[str, Any] = {}
    exec(compile(source, "<recorded step>", "exec"), namespace)
    return namespace["replay"]


def in_turn(calls: Sequence[Callable[[], object]]) -> Callable[[], object]:
    def run() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else run


def _turns(draft: Draft) -> list[list[Tensor]]:
    count = max(map(len, draft.rows.values()), default=1)
    return [
        [draft.rows[s][turn] if s in draft.rows else t for s, (_, t) in draft.inputs.items()]
        for turn in range(count)
    ]


def _record_once(step: Step) -> Recorder:
    recorder = Recorder()
    try:
        with _RefuseHostReads(), recorder:
            step()
    finally:
        for storage, original in recorder.originals.items():
            recorder.live[storage].copy_(original)
    return recorder


class _RefuseHostReads(TorchFunctionMode):
    """Catches the reads that never reach the dispatcher."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise Untraceable(f"it reads a tensor back to Python ({func.__name__})")
        return func(*args, **(kwargs or {}))
