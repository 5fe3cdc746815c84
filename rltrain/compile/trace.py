"""What a recorded function did, as plain data: its torch operations, loops and host calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rltrain.compile.torch_private import storage_id


class TensorRef(NamedTuple):
    """Tells a tensor from others without holding it, so that a step frees memory as it goes."""

    storage: int
    dtype: torch.dtype
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorRef":
        start = int(tensor.storage_offset())
        return cls(storage_id(tensor), tensor.dtype, start, tuple(tensor.shape), tensor.stride())

    def on_storage_of(self, tensor: Tensor) -> Tensor:
        empty = tensor.new_empty(0, dtype=self.dtype)
        return empty.set_(tensor.untyped_storage(), self.start, self.shape, self.strides)


@dataclass(frozen=True)
class Call:
    """One call of a torch operation, with a `TensorRef` in place of each tensor."""

    op: Any
    args: list[Any]
    kwargs: dict[str, Any]
    written: list[TensorRef]  # the arguments that it changes in place
    result: Any
    grad_enabled: bool  # some operations only save what their backward pass needs if it is


@dataclass(frozen=True)
class HostCall:
    """A call of a Python function, which may change the tensor in place."""

    function: Callable[[Tensor], object]
    tensor: TensorRef


@dataclass(frozen=True)
class LoopStart:
    """What follows, up to the next `LoopEnd`, runs once for each row of some sequences."""

    turns: int
    reverse: bool
    sequences: dict[int, TensorRef]  # by the storage that stands in for their rows


@dataclass(frozen=True)
class LoopEnd:
    """Ends the loop that the latest `LoopStart` began."""


Event = Call | HostCall | LoopStart | LoopEnd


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
