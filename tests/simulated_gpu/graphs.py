"""CUDA graphs: the kernels of a capture, run again on the same memory."""

import weakref

from tests.simulated_gpu.memory import each_tensor, tensors_in, values_of


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`.

    Like a real one it holds addresses and numbers, and keeps alive only what it has allocated.
    """

    def __init__(self, device):
        self._device, self._kernels = device, []
        self._owned, self._borrowed, self._originals = set(), {}, {}

    def note_inputs(self, inputs, written):
        """Call before a kernel runs."""
        for storage in (tensor.untyped_storage() for tensor in inputs if tensor.is_meta):
            if storage.values._cdata not in self._owned:
                self._borrowed[storage.values._cdata] = weakref.ref(storage)
        for values in (values_of(tensor).untyped_storage() for tensor in written):
            if values._cdata not in self._originals:
                self._originals[values._cdata] = values, values.clone()

    def add_kernel(self, op, args, kwargs, result):
        """Call after it has run, with the CPU tensors that it took and gave."""
        taken = {tensor.untyped_storage()._cdata for tensor in tensors_in(*args, *kwargs.values())}
        made = [
            (index, tensor)
            for index, tensor in enumerate(tensors_in(result))
            if tensor.untyped_storage()._cdata not in taken
        ]
        self._owned.update(tensor.untyped_storage()._cdata for _, tensor in made)
        self._kernels.append((op, args, kwargs, made))

    def end_capture(self):
        """A real capture runs nothing, so whatever this one has changed is put back."""
        for values, original in self._originals.values():
            values.copy_(original)
        self._originals.clear()

    def replay(self):
        if any(storage() is None for storage in self._borrowed.values()):
            raise RuntimeError("A CUDA graph uses the memory of a tensor that has been freed.")
        self._device.counts["graph replays"] += 1
        with self._device.paused():
            for op, args, kwargs, made in self._kernels:
                results = tensors_in(op(*args, **kwargs))
                for index, tensor in made:
                    tensor.copy_(results[index])


def with_numbers_fixed(arguments):
    """A CPU scalar is passed to a kernel by value, so a replay does not see it change."""
    return each_tensor(lambda t: t if t.is_meta or t.dim() else t.clone(), arguments)
