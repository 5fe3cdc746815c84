"""Records a function as a trace of torch operations.

The function has no arguments and no result, and works in place on tensors which outlive it. It
reads no value back to Python, draws no random number, changes no Python state and keeps its
shapes. So it can be replayed from a record of one call, as native code or as a CUDA graph.

Every storage that it touches becomes an input of the record, so parameters and buffers stay live
without being declared. Python values become part of the record, which therefore holds only while
they stay as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType

from torch import Tensor

from rltrain.compile.python_state import Slot, Snapshot
from rltrain.compile.recorder import Recorder
from rltrain.compile.torch_private import current_dispatch_mode, storage_id
from rltrain.compile.trace import Event, TensorRef, Untraceable, first_difference
from rltrain.compile.user_frames import line_naming

Function = Callable[[], None]

_calling_host = ContextVar("calling the host", default=True)
_REPLACES = "it replaces {} between calls instead of changing it in place"


@dataclass(frozen=True)
class Recording:
    """What a function did, and all that it depended on."""

    trace: list[Event]
    live: list[Tensor]  # flat views of the storages that outlive the function
    written: list[Tensor]  # those that a call changes
    parameters: set[TensorRef]  # the live tensors that need a gradient
    constants: list[Tensor]  # made from Python data, and never changed
    constant_values: dict[int, bytes]  # by storage
    state: Snapshot  # the Python state that the user's code could reach
    user_code: list[CodeType]  # the user's functions that ran
    drawn: set[bytes]  # the states in which it left the generators that it used

    def check_same_as(self, other: "Recording", reason: str) -> None:
        """Raise `Untraceable` with the `reason` and the line, if the two do different things."""
        constants = self.constant_values | other.constant_values
        line = first_difference(self.trace, other.trace, constants)
        if line is not None or self.drawn != other.drawn:
            raise Untraceable(reason, line or line_naming(self.user_code, ""))

    def refusal(self, reason: str, slot: Slot) -> Untraceable:
        """The error for a `reason` about a slot of its state."""
        return Untraceable(reason, line_naming(self.user_code, slot.label))


def record(function: Callable[[], object], replayable: bool = True) -> Recording:
    """Record `function`, leaving tensors and Python state as they were. Raises `Untraceable`.

    Without `replayable` it may draw random numbers and read tensors, but cannot be compiled.
    """
    first, second = Recorder(replayable), Recorder(replayable)
    first.run(function)
    second.run(function, follows_users=bool(first.frames.codes))  # following takes time
    # An object that only one of the calls has met was made by that call.
    holders = [{id(s.holder) for s in one.frames.reach.slots.values()} for one in (first, second)]
    lasting = holders[0] & holders[1]
    recording, again = _recording_of(first, lasting), _recording_of(second, lasting)
    for slot in first.changed + second.changed:
        if id(slot.holder) in lasting and (replayable or not slot.is_generator):
            raise recording.refusal(_what_changes(slot), slot)
    if set(map(storage_id, recording.live)) != set(map(storage_id, again.live)):
        recording.check_same_as(again, _REPLACES.format("a tensor"))
    recording.check_same_as(again, "it depends on a Python value that changes between calls")
    if replayable and len({x.device.type for x in recording.live + recording.constants}) > 1:
        raise Untraceable("it mixes tensors from different devices")
    return recording


def each(body: Callable[..., None], *sequences: Tensor, reverse: bool = False) -> None:
    """Call `body`, which works in place, on the rows of the `sequences`.

    A recording holds the body once, so build time does not grow with their length.
    """
    turns = range(len(sequences[0]))[:: -1 if reverse else 1]
    if any(len(sequence) < len(turns) for sequence in sequences):
        raise IndexError("each() needs as many rows in every sequence as in the first.")
    if turns and isinstance(recorder := current_dispatch_mode(), Recorder):
        recorder.loop(body, sequences, turns)
        return
    for turn in turns:
        body(*(sequence[turn] for sequence in sequences))


def on_host(function: Callable[[Tensor], object], tensor: Tensor) -> None:
    """Call `function`, which may change `tensor` in place, between two compiled stretches."""
    if isinstance(recorder := current_dispatch_mode(), Recorder):
        recorder.call_on_host(function, tensor)
    elif _calling_host.get():
        function(tensor)


@contextmanager
def without_host_calls() -> Iterator[None]:
    """Skip every `on_host`, so that a trial run of a function does not wait for other ranks."""
    token = _calling_host.set(False)
    try:
        yield
    finally:
        _calling_host.reset(token)


def in_turn(calls: Sequence[Callable[[], object]]) -> Callable[[], object]:
    def run() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else run


def _what_changes(slot: Slot) -> str:
    if slot.is_generator:
        return f"it draws random numbers from {slot.label}"
    if isinstance(slot.value, Tensor):
        return _REPLACES.format(f"the tensor {slot.label}")
    return f"it changes {slot.label}, which a replay would not"


def _recording_of(recorder: Recorder, lasting: set[int]) -> Recording:
    slots = recorder.frames.reach.slots.values()
    return Recording(
        trace=recorder.trace,
        live=list(recorder.live.values()),
        written=[x for storage, x in recorder.live.items() if storage in recorder.written],
        parameters=recorder.parameters,
        constants=list(recorder.constants.values()),
        constant_values=recorder.constant_values,
        state=Snapshot(slot for slot in slots if id(slot.holder) in lasting),
        user_code=list(recorder.frames.codes),
        drawn=recorder.drawn,
    )
