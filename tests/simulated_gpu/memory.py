"""The values of the simulated device's tensors, which hang on their `meta` storages."""

import torch

META, CPU = torch.device("meta"), torch.device("cpu")


def each_tensor(function, values):
    """A list of `values`, with `function` applied to every tensor, also in lists and tuples."""
    return [
        function(value)
        if isinstance(value, torch.Tensor)
        else each_tensor(function, value)
        if isinstance(value, list | tuple)
        else value
        for value in values
    ]


def tensors_in(*values):
    found = []
    each_tensor(found.append, values)
    return found


def values_of(tensor):
    """A CPU tensor that shares the hidden memory of a device tensor. Others stay as they are."""
    if not tensor.is_meta:
        return tensor
    storage = tensor.untyped_storage()
    if not hasattr(storage, "values"):
        assert not tensor.numel(), "a tensor has reached the simulated GPU without its values"
        storage.values = torch.UntypedStorage(0)
    return _view(storage.values, CPU, tensor)


def on_device(values, inputs):
    """The device tensor for a kernel's result, which may share memory with one of `inputs`."""
    hidden = values.untyped_storage()
    for tensor in inputs:
        if tensor.is_meta and tensor.untyped_storage().values is hidden:
            return _view(tensor.untyped_storage(), META, values)
    storage = torch.UntypedStorage(hidden.nbytes(), device=META)
    storage.values = hidden
    return _view(storage, META, values)


def pinned_copy(tensor):
    copy = tensor.clone()
    copy.untyped_storage().pinned = True
    return copy


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "pinned")


def _view(storage, device, like):
    empty = torch.empty(0, dtype=like.dtype, device=device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())
