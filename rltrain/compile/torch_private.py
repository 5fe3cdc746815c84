"""Every use of a private torch interface, so that a new torch release breaks one file."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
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


def can_load_native() -> bool:
    return hasattr(getattr(torch._C, "_aoti", None), "AOTIModelContainerRunnerCpu")


def load_native(library: Path) -> Callable[[list[Tensor]], object]:
    """Load an AOTInductor library. The public loader would import inductor, for seconds."""
    os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"  # else a wrong shape gives silent garbage
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run


def build_native(module: torch.nn.Module, inputs: list[Tensor]) -> Path:
    """Compile `module` with AOTInductor, and return the library's path in inductor's folder."""
    from torch._inductor import aot_compile, list_options

    options = {
        # With more threads, results depend on the run's thread count and do not repeat.
        "cpp.threads": 1,
        # Trust the CPU's flags: probing each instruction set costs seconds.
        "cpp.vec_isa_ok": True,
        # tanh from one exp: several times as fast, and within 2e-7 of the exact value.
        "cpp.use_decompose_tanh": True,
        "aot_inductor.enable_line_tables": False,
        # Only pays over many builds in one process, and leaves 280 MB behind.
        "aot_inductor.precompile_headers": False,
    }
    known = list_options()  # they vary between torch versions
    options = {name: value for name, value in options.items() if name in known}
    graph = torch.export.export(module, tuple(inputs)).module()
    return Path(str(aot_compile(graph, tuple(inputs), options=options)))
