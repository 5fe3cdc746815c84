"""A GPU for tests, made of the CPU's own kernels.

    with simulated("cuda") as gpu:
        ...  # torch.cuda.is_available() is true here
    gpu.counts["host reads"]

A tensor on it is a `meta` tensor whose storage carries its values in hidden CPU memory. So torch's
C++ code sees a second device, and Python code is told that this device is `cuda:0` or `mps:0`.

    memory.py    the hidden values
    device.py    runs each operation, refuses what a GPU refuses, and counts
    graphs.py    CUDA graphs
    disguise.py  makes torch's Python interface call it a GPU
"""

from tests.simulated_gpu.disguise import simulated

__all__ = ["simulated"]
