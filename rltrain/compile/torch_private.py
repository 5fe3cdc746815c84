"""Every use of a private torch interface, so that a new torch release breaks one file."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

TENSOR_HOOKS = "_backward_hooks"  # the attribute that `register_hook` sets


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
    for position, name in _written_places(op):
        value = args[position] if position < len(args) else kwargs.get(name)
        values = value if isinstance(value, list | tuple) else [value]
        yield from (item for item in values if isinstance(item, Tensor))


@functools.cache
def _written_places(op: Any) -> list[tuple[int, str]]:
    undeclared = "running_mean", "running_var"  # batch norm changes them without declaring it
    return [
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write) or argument.name in undeclared
    ]


def argument_named(name: str, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The value of an argument in a call of `op`, or None if `op` takes no such argument."""
    for position, argument in enumerate(op._schema.arguments):
        if argument.name == name:
            return (
                args[position] if position < len(args) else kwargs.get(name, argument.default_value)
            )
    return None


def with_lazy_flags(tensor: Tensor, conj: bool, neg: bool) -> Tensor:
    """A view of `tensor` that is conjugated or negated only when it is read."""
    tensor = tensor.conj() if conj else tensor
    return torch._neg_view(tensor) if neg else tensor


def is_plain(tensor: Tensor) -> bool:
    """Whether its values are those that its strides pick from its storage."""
    is_special = tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor()
    has_own_kernels = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (is_special or has_own_kernels)


def members_of(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The dicts in which a module keeps its parameters, buffers and submodules."""
    return [vars(module).get(name, {}) for name in ("_parameters", "_buffers", "_modules")]


def hooks_of(module: torch.nn.Module) -> list[dict[int, Any]]:
    """The dicts of the functions that run around a module's passes."""
    kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_hooks"
    return [vars(module).get(kind, {}) for kind in kinds]


def torch_library() -> str:
    """The file of torch's compiled code, through which the libraries that it uses are found."""
    return torch._C.__file__
