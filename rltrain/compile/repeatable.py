"""Spares a GPU torch's slow deterministic kernels where its usual ones give repeatable results.

A run on a GPU asks torch for deterministic kernels. torch then sorts before every `scatter_add`,
also of whole numbers, whose sum is the same in any order. That would slow categorical critics.
"""

from collections.abc import Callable
from typing import Any

import torch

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


def on_usual_kernels_if_repeatable(
    function: Callable[..., None], trial: Callable[[], object]
) -> Callable[..., None]:
    """`function`, without the deterministic kernels if `trial` shows that it has no need of them.

    `trial` runs the same operations, and is called once.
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
