"""Makes torch's Python interface present the simulated device as a CUDA or an Apple GPU."""

import gc
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tests.simulated_gpu.device import Device
from tests.simulated_gpu.graphs import Graph
from tests.simulated_gpu.memory import CPU, META, each_tensor, is_pinned, pinned_copy

_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_AUTOCAST = (torch.nn.functional.linear, torch.conv2d, torch.baddbmm, torch.bmm, Tensor.matmul)
_Generator = torch.Generator


@contextmanager
def simulated(kind="cuda", count=1, memory=2**33, capability=(9, 0)):
    """While this is open, the machine has a GPU of `kind`, which is `cuda` or `mps`.

    `count` is only what `device_count` answers: all tensors are on the first GPU.
    """
    device = Device(kind)
    stand_ins = _for_cuda(device, count, memory, capability) if kind == "cuda" else _for_mps(device)
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in stand_ins.items():
            patch.setattr(f"torch.{name}", stand_in)
        patch.setattr(torch, "Generator", _generator_class(device))
        patch.setattr(torch, "compile", lambda function, **options: function)  # it needs Triton
        patch.setattr(gc, "collect", lambda: 0)  # each capture asks for it, and it is slow
        with _Disguise(device), device:
            yield device


class _Disguise(TorchFunctionMode):
    """Turns the GPU's name into `meta` on the way in, and back on the way out."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, device = dict(kwargs or {}), self._device
        on_gpu = bool(args) and isinstance(args[0], Tensor) and args[0].is_meta
        if getattr(func, "__name__", "") == "__get__":
            answers = {"device": device.name, f"is_{device.kind}": True, "is_meta": False}
            name = getattr(func.__self__, "__name__", "")
            return answers[name] if on_gpu and name in answers else func(*args)
        if func is Tensor.pin_memory:
            return pinned_copy(args[0])
        if func is Tensor.is_pinned:
            return is_pinned(args[0])
        if on_gpu and func in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force"):
            raise TypeError(f"can't convert {device.name} device type tensor to numpy.")
        if on_gpu and func in (Tensor.numpy, Tensor.tolist, Tensor.__format__, Tensor.__repr__):
            return func(args[0].detach().cpu(), *args[1:], **kwargs)

        if kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE  # from `with device:`
        if func is Tensor.cuda:
            func, args, kwargs = Tensor.to, (args[0], META), {}
        if func is Tensor.to:
            args = [self._as_meta(arg) for arg in args]
        if "device" in kwargs and func is not torch._C._nn._parse_to:
            kwargs["device"] = self._as_meta(kwargs["device"])
        _check_generator(args, kwargs)

        if func in _FROM_DATA and not isinstance(args[-1], Tensor):
            home = kwargs.get("device") or (META if on_gpu else CPU)
            return func(*args, **kwargs | {"device": CPU}).to(home)  # `meta` would drop the data
        if on_gpu and func in (Tensor.__getitem__, Tensor.__setitem__):
            args = args[0], _lists_as_tensors(args[1]), *args[2:]
        if on_gpu and func in _AUTOCAST and torch.is_autocast_enabled(device.kind):
            args = each_tensor(Tensor.bfloat16, args)
        return func(*args, **kwargs)

    def _as_meta(self, value):
        is_gpu = isinstance(value, str | torch.device) and str(value).startswith(self._device.kind)
        return META if is_gpu else value


def _lists_as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_lists_as_tensors, index))
    if isinstance(index, list | np.ndarray):
        return torch.as_tensor(index, dtype=None if len(index) else torch.int64)
    return index


def _generator_class(device):
    class Generator(_Generator):
        """A GPU's generator draws the CPU's numbers, but its state fits no CPU generator."""

        def __new__(cls, device="cpu"):
            return _Generator() if torch.device(device).type == "cpu" else super().__new__(cls)

        def __init__(self, device="cpu"):
            pass

        on_gpu = True
        device = property(lambda self: device.name)

        def get_state(self):
            return torch.cat([super().get_state(), torch.zeros(1, dtype=torch.uint8)])

        def set_state(self, state):
            return super().set_state(state[:-1].clone())

    return Generator


def _check_generator(args, kwargs):
    if (generator := kwargs.get("generator")) is not None:
        on_gpu = kwargs.get("device") == META or (bool(args) and getattr(args[0], "is_meta", False))
        if on_gpu != hasattr(generator, "on_gpu"):
            raise RuntimeError(
                f"Expected a generator on the tensor's device, not {generator.device}"
            )


def _for_mps(device):
    return {
        "backends.mps.is_available": lambda: True,
        "mps.synchronize": device.wait,
        "cuda.is_available": lambda: False,
        "cuda.device_count": lambda: 0,
    }


def _for_cuda(device, count, memory, capability):
    class Stream:
        def wait_stream(self, other):
            """Everything runs in order here."""

        def synchronize(self):
            device.wait()

    @contextmanager
    def capturing(graph, stream=None):
        device.wait()
        device.capturing = graph
        try:
            yield
        finally:
            device.capturing = None
            with device.paused():
                graph.end_capture()

    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "current_device": lambda: 0,
        "set_device": lambda index: None,
        "device": lambda index: nullcontext(),
        "get_device_name": lambda index=0: "simulated GPU",
        "get_device_capability": lambda index=0: capability,
        "get_device_properties": lambda index=0: SimpleNamespace(total_memory=memory),
        "is_bf16_supported": lambda including_emulation=True: True,
        "mem_get_info": lambda index=0: (memory, memory),
        "synchronize": lambda index=0: device.wait(),
        "Stream": Stream,
        "current_stream": lambda index=0: Stream(),
        "stream": lambda stream: nullcontext(),
        "CUDAGraph": lambda: Graph(device),
        "graph": capturing,
        "is_current_stream_capturing": lambda: bool(device.capturing),
    }
    return {f"cuda.{name}": stand_in for name, stand_in in stand_ins.items()}
