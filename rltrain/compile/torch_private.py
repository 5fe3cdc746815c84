"""Every use of a private torch interface, so that a new torch release breaks one file."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports dynamo, which takes seconds


def current_dispatch_mode() -> object:
    """Unlike a variable of ours, it follows a backward pass onto the GPU's thread."""
    return _get_current_dispatch_mode()


def storage_id(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def reserve_storage_id(tensor: Tensor) -> object:
    """While the result is held, no other storage gets this id. The memory is not held."""
    return StorageWeakRef(tensor.untyped_storage())


def written_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Tensor]:
    """The tensors that a call of `op` may change in place."""
    for position, argument in enumerate(op._schema.arguments):
        value = args[position] if position < len(args) else kwargs.get(argument.name)
        declared = argument.alias_info is not None and argument.alias_info.is_write
        # Batch norm changes its running statistics without declaring it.
        if declared or argument.name in ("running_mean", "running_var"):
            values = value if isinstance(value, list | tuple) else [value]
            yield from (item for item in values if isinstance(item, Tensor))


def argument_named(name: str, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The value of an argument in a call of `op`, or None if `op` takes no such argument."""
    for position, argument in enumerate(op._schema.arguments):
        if argument.name == name:
            return (
                args[position] if position < len(args) else kwargs.get(name, argument.default_value)
            )
    return None


def torch_library() -> str:
    """The file of torch's compiled code, through which the libraries that it uses are found."""
    return torch._C.__file__
