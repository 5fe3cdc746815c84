"""Runs the operations of the simulated device, refuses what a real one refuses, and counts."""

import functools
from collections import Counter
from contextlib import contextmanager

import torch

from rltrain.compile.torch_private import DispatchMode, written_arguments
from tests.simulated_gpu.graphs import with_numbers_fixed
from tests.simulated_gpu.memory import (
    CPU,
    META,
    each_tensor,
    is_pinned,
    on_device,
    tensors_in,
    values_of,
)

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_TAKE_CPU_SCALARS = (*_INDEXING, aten.fill_, aten.masked_fill, aten.masked_fill_)


class Device(DispatchMode):
    """`counts` has these keys:

    uploads, downloads  copies between the host and the device
    host reads          values that Python asks for: `.item()`, `if tensor`, `x[mask]`
    waits               times that the host waits for the device
    kernels             operations launched one by one
    graph replays       launches of a whole CUDA graph
    """

    def __init__(self, kind):
        super().__init__()
        self.kind, self.name = kind, torch.device(kind, 0)
        self.counts = Counter()
        self.largest_download = 0  # bytes
        self.capturing = None  # a `Graph`
        self.captured = set()  # each operation in a graph, and whether it had to be deterministic
        self._in_flight = []  # what to do for each copy that nobody has waited for

    @contextmanager
    def counting(self):
        """Gives a counter, which holds what the block has added once it ends."""
        before, added = self.counts.copy(), Counter()
        yield added
        added.update(self.counts - before)

    @contextmanager
    def paused(self):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            yield

    def wait(self, why="a synchronisation"):
        if self.capturing:
            raise RuntimeError(f"CUDA error: operation not permitted when capturing: {why}")
        self.counts["waits"] += 1
        arriving, self._in_flight = self._in_flight, []
        with self.paused():
            for arrive in arriving:
                arrive()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = self._run(op, args, kwargs or {})
            if self.kind == "mps" and any(_is_float64_on_device(x) for x in tensors_in(result)):
                raise TypeError("MPS does not support float64.")
            return result

    def _run(self, op, args, kwargs):
        if op.is_view or torch.Tag.inplace_view in _tags(op):  # these touch no values
            return op(*args, **kwargs)
        inputs = tensors_in(*args, *kwargs.values())
        if kwargs.get("device") != META and not any(tensor.is_meta for tensor in inputs):
            return op(*args, **kwargs)
        if op is aten.copy_.default and args[0].is_meta != args[1].is_meta:
            return self._transfer(*args, **kwargs)
        if op is aten._to_copy.default and kwargs.get("device") not in (None, args[0].device):
            layout = {key: kwargs[key] for key in ("dtype", "memory_format") if key in kwargs}
            target = torch.empty_like(values_of(args[0]), **layout)
            return self._transfer(target if args[0].is_meta else on_device(target, []), args[0])
        written = list(written_arguments(op, args, kwargs)) if _may_write(op) else []
        self._check(op, args, inputs, written)
        return self._launch(op, args, kwargs, inputs, written)

    def _launch(self, op, args, kwargs, inputs, written):
        """Run the CPU's kernel on the hidden values."""
        args = each_tensor(values_of, with_numbers_fixed(args) if self.capturing else args)
        target = kwargs.get("device")
        kwargs = dict(zip(kwargs, each_tensor(values_of, kwargs.values()), strict=True))
        kwargs |= {"device": CPU} if target else {}
        if self.capturing:
            self.capturing.note_inputs(inputs, written)
        result = op(*args, **kwargs)
        if target == CPU:  # such as `new_zeros(device="cpu")`
            return result
        if self.capturing:
            self.capturing.add_kernel(op, args, kwargs, result)
            self.captured.add((op, torch.are_deterministic_algorithms_enabled()))
        else:
            self.counts["kernels"] += 1
        (made,) = each_tensor(lambda values: on_device(values, inputs), [result])
        return tuple(made) if isinstance(result, tuple) else made

    def _transfer(self, target, source, non_blocking=False):
        """A copy that is not waited for arrives as late as it may: at the next wait."""
        self.counts["uploads" if target.is_meta else "downloads"] += 1
        to, values = values_of(target), values_of(source)
        if source.is_meta:
            self.largest_download = max(self.largest_download, values.nbytes)
        if not (non_blocking and is_pinned(source if target.is_meta else target)):
            self.wait("a copy between the host and the device")
            to.copy_(values)
        elif self.capturing:
            self.capturing.note_inputs([target, source], [target])
            self.capturing.add_kernel(aten.copy_.default, (to, values), {}, to.copy_(values))
        elif target.is_meta:
            sent = values.clone()
            to.copy_(sent)
            self._in_flight.append(lambda: _require_unchanged(values, sent))
        else:
            sent = values.clone()
            self._in_flight.append(lambda: to.copy_(sent))
        return target

    def _check(self, op, args, inputs, written):
        packet = op.overloadpacket
        indices = tensors_in(args[1]) if packet in _INDEXING and args[0].is_meta else []
        takes_scalars = torch.Tag.pointwise in _tags(op) or packet in _TAKE_CPU_SCALARS
        for tensor in (tensor for tensor in inputs if not tensor.is_meta):
            if any(tensor is index for index in indices):
                self.counts["uploads"] += 1
                self.wait("indices from the host")
            elif not (takes_scalars and tensor.dim() == 0) or any(tensor is x for x in written):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, {self.name} and cpu! (in {op})"
                )
        if _reads_to_host(op, args, indices):
            self.counts["host reads"] += 1
            self.wait(f"a read of a tensor's values ({op})")
        if self.capturing and torch.Tag.nondeterministic_seeded in _tags(op):
            raise RuntimeError(f"A random draw cannot be captured here ({op}).")
        if self.kind == "mps" and op is aten.random_.default and args[0].dtype == torch.int64:
            raise RuntimeError("MPS cannot draw random integers of 63 bits.")


@functools.cache
def _tags(op):
    return frozenset(op.tags)


@functools.cache
def _may_write(op):
    return op._schema.is_mutable or "batch_norm" in op.name()


def _is_float64_on_device(tensor):
    return tensor.is_meta and tensor.dtype == torch.float64


def _reads_to_host(op, args, indices):
    """Whether the host needs values of the device for the result, or for its shape."""
    if op.overloadpacket in _INDEXING:
        fills = op.overloadpacket is not aten.index and args[2].numel() == 1
        return not fills and any(index.is_meta and index.dtype == torch.bool for index in indices)
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & _tags(op))


def _require_unchanged(values, sent):
    if values.numpy().tobytes() != sent.numpy().tobytes():
        raise RuntimeError("Pinned memory was overwritten while its upload was still under way.")
