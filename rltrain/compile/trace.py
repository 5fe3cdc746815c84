"""What a recorded function did, as plain data: its torch operations, loops and host calls."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from rltrain.compile.torch_private import storage_id


class Untraceable(Exception):
    """The function does something that a replay would get wrong."""

    def __init__(self, reason: str, line: str = "") -> None:
        """`line` is the place in the user's code, such as `body.py:12`."""
        super().__init__(f"{reason} ({line})" if line else reason)


class TensorRef(NamedTuple):
    """Tells a tensor from others without holding it, so that memory is freed as a call goes."""

    storage: int
    dtype: torch.dtype
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # torch conjugates and negates lazily: such a tensor is a flag on another tensor's memory.
    conj: bool
    neg: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorRef":
        layout = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return cls(storage_id(tensor), tensor.dtype, *layout, tensor.is_conj(), tensor.is_neg())

    @property
    def stop(self) -> int:
        """One more than the place of its last element in the storage."""
        steps = zip(self.shape, self.strides, strict=True)
        extent = 1 + sum((size - 1) * stride for size, stride in steps) if all(self.shape) else 0
        return self.start + extent


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a torch operation, with a `TensorRef` in place of each tensor."""

    op: Any
    args: list[Any]
    kwargs: dict[str, Any]
    written: list[TensorRef]  # the arguments that it changes in place
    result: Any
    grad_enabled: bool  # some operations only save what their backward pass needs if it is
    line: str  # of the user's code, if that made the call


@dataclass(frozen=True, eq=False)
class HostCall:
    """A call of a Python function, which may change the tensor in place."""

    function: Callable[[Tensor], object]
    tensor: TensorRef


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` once for each row of some sequences."""

    turns: range
    sequences: dict[int, TensorRef]  # by the storage that stands in for their rows
    body: list["Event"]


Event = Call | HostCall | Loop


def events_in(trace: Sequence[Event]) -> Iterator[Event]:
    """Every event in order, with each loop's body after the loop."""
    for event in trace:
        yield event
        if isinstance(event, Loop):
            yield from events_in(event.body)


def inputs_of(event: Event) -> list[TensorRef]:
    """The tensors that the event is given."""
    if isinstance(event, Call):
        return found([event.args, event.kwargs], TensorRef)
    return [event.tensor] if isinstance(event, HostCall) else list(event.sequences.values())


def reads_values(op: Any) -> bool:
    """False for an operation that only makes a view, or takes the shape of its argument."""
    return not (op.is_view or re.match(r"aten::(new_\w+|\w+_like)\b", op.name()))


def first_difference(
    one: Sequence[Event], other: Sequence[Event], constants: Mapping[int, bytes]
) -> str | None:
    """The user's line (or "") where two traces part, or None if they do the same.

    `constants` holds the values of both traces' constants, by storage.
    """
    pairs = zip_longest(_spelled(one, constants), _spelled(other, constants), fillvalue=("", ""))
    return next((mine[1] or theirs[1] for mine, theirs in pairs if mine[0] != theirs[0]), None)


def _spelled(trace: Sequence[Event], constants: Mapping[int, bytes]) -> Iterator[tuple[Any, str]]:
    """Each event and its line. The storages that the trace makes are numbered in their order."""
    names: dict[int, object] = {}

    def given(ref: TensorRef) -> object:
        return names.setdefault(ref.storage, constants.get(ref.storage, ref.storage)), ref[1:]

    def spelled(value: Any) -> object:
        if isinstance(value, TensorRef):
            return given(value)
        if isinstance(value, list):
            return list(map(spelled, value))
        return type(value) if isinstance(value, Generator) else repr(value)

    for event in events_in(trace):
        if isinstance(event, Call):
            arguments = spelled([*event.args, *event.kwargs, *event.kwargs.values()])
            yield (event.op, arguments), event.line
            made = [ref.storage for ref in found(event.result, TensorRef)]
        else:
            shape = (event.turns, len(event.body)) if isinstance(event, Loop) else None
            yield (shape, spelled(inputs_of(event))), ""
            made = list(event.sequences) if isinstance(event, Loop) else []
        for storage in made:
            names.setdefault(storage, f"made {len(names)}")


def replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """`value` with everything of that `kind` replaced, inside lists and dicts too."""
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, dict):
        return {key: replaced(item, kind, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replaced(item, kind, replace) for item in value]
    return value


def found(value: Any, kind: type) -> list[Any]:
    """Everything of that `kind` in `value`, inside lists and dicts too."""
    items: list[Any] = []
    replaced(value, kind, items.append)
    return items
