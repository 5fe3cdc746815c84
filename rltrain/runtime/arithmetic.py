"""torch's process-wide settings for the precision and the repeatability of a CUDA GPU's results."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
import torch.utils.deterministic


def set_gpu_arithmetic(precision: str) -> None:
    """Allow TF32 only if `precision` is `tf32`, and choose kernels whose results repeat."""
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False  # it would choose kernels by timing them
    if not torch.are_deterministic_algorithms_enabled():
        torch.set_deterministic_debug_mode("warn")  # of an operation that has no such kernel
    # We read no memory before writing it, and filling it would double the number of kernels.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


@contextmanager
def gpu_arithmetic(precision: str) -> Iterator[None]:
    """`set_gpu_arithmetic` for the length of a run. The caller's settings come back afterwards."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as restore:

        def keep(owner: object, name: str) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))

        # torch has two interfaces for TF32. Setting the older one overwrites the newer one, which
        # is thus restored last. The older one cannot be read once a caller has used the newer.
        for kernels in (cuda.matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            keep(kernels, "fp32_precision")
        with suppress(RuntimeError):
            keep(cudnn, "allow_tf32")
        matmul_precision = "highest"
        with suppress(RuntimeError):
            matmul_precision = torch.get_float32_matmul_precision()
        restore.callback(torch.set_float32_matmul_precision, matmul_precision)
        restore.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        keep(cudnn, "deterministic")
        keep(cudnn, "benchmark")
        keep(torch.utils.deterministic, "fill_uninitialized_memory")
        set_gpu_arithmetic(precision)
        yield
