"""The table of the torch operations that become native code.

A row's key is the operation's name in `torch.ops.aten`, with the overload if it serves only one
(`max.dim`). Its value is a function of an `Output`, the result, and the operation's own arguments,
with a `View` in place of each tensor. It serves the form in place too (`add_`). A row may raise
`NotLowered`, and torch then runs that call.

For an elementwise operation, one formula in `elementwise.py` is enough.
"""

from collections.abc import Callable

from rltrain.compile.native.operations import copies, elementwise, indexing, products, reductions

OPERATIONS: dict[str, Callable[..., None]] = {
    **copies.ROWS,
    **elementwise.ROWS,
    **indexing.ROWS,
    **products.ROWS,
    **reductions.ROWS,
}
