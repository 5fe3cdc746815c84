"""Resolves the `device` section, and sets torch's threads and arithmetic by it.

Every `auto` follows from the config and the hardware alone.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any, Literal

import torch
import torch.utils.deterministic
from pydantic import Field

from rltrain.config.options import Count, Options, Switch, described
from rltrain.errors import BadInput
from rltrain.runtime import ranks
from rltrain.runtime.ranks import available_cores, cores_of_rank

# All in multiply-adds: of one step of all envs, or of the forward pass of one batch.
SMALL_ACTING = 5_000_000  # below this, a GPU's latency outweighs its speed
SMALL_UPDATE = 20_000_000  # below this, threads cost more than they give
# With its backward pass, this takes a core half a millisecond: about what a GPU takes for any
# small update, with the copies around it.
TINY_UPDATE = 5_000_000


class DeviceOptions(Options):
    """The `device` section of the config."""

    inference: str
    training: str
    compile: Switch
    precision: Literal["auto", "fp32", "tf32", "bf16"]
    threads: Annotated[
        Annotated[Count, Field(le=1024)] | Literal["auto"], described("auto, or 1 to 1024")
    ]


def check(options: DeviceOptions) -> None:
    """Raise `BadInput` if this machine lacks a device that `options` ask for."""
    inference_device(options, training_device(options), work=0)


def reusing(options: DeviceOptions, earlier: Mapping[str, Any]) -> DeviceOptions:
    """Give each `auto` the value that it had before a resume, if this machine allows them all."""
    keys = "training", "inference", "threads", "precision"
    kept = {key: earlier[key] for key in keys if key in earlier and getattr(options, key) == "auto"}
    if ranks.count() > 1:  # the record is rank 0's, and each rank has a GPU of its own
        kept |= {key: kept[key].partition(":")[0] for key in keys[:2] if key in kept}
    if kept.get("threads", 1) > available_cores():
        del kept["threads"]
    try:
        check(options.model_copy(update=kept))
    except BadInput:
        return options
    if kept.get("precision") == "bf16":
        training = training_device(options.model_copy(update=kept))
        kept["precision"] = precision(options, training)  # an older GPU does not have it
    return options.model_copy(update=kept)


def training_device(options: DeviceOptions) -> torch.device:
    """The device that `device.training` names. `auto` is a CUDA GPU if there is one."""
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    name = automatic if options.training == "auto" else options.training
    device = checked_device("device.training", name)
    if options.precision == "tf32" and device.type != "cuda":
        raise BadInput("device.precision=tf32 only exists on a CUDA GPU. Use fp32 or bf16.")
    return device


def inference_device(options: DeviceOptions, training: torch.device, work: int) -> torch.device:
    """The device that acts. `work` is the multiply-adds of one step of all envs."""
    if options.inference != "auto":
        return checked_device("device.inference", options.inference)
    return torch.device("cpu") if work < SMALL_ACTING else training


def env_device(options: DeviceOptions, training: torch.device) -> torch.device:
    """Where a batched env is asked to keep its tensors."""
    return inference_device(options, training, work=SMALL_ACTING)


def checked_device(key: str, name: str) -> torch.device:
    """The device `name`, which the config's `key` gave, or `BadInput` if it is not here."""
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not index.isdecimal()):
        raise BadInput(f"{key}={name} is not a device. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if kind == "cpu":
        return torch.device(kind, 0) if colon else torch.device(kind)
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if count == 0:
        raise BadInput(
            f"{key} is {name}, but torch {torch.__version__} finds no such GPU here. "
            "Use device=cpu or device=auto, or install a build of torch for your GPU."
        )
    own, ranks_here = ranks.on_this_machine()
    if not index and ranks_here > count:
        raise BadInput(
            f"torchrun has started {ranks_here} ranks on this machine, but each needs a GPU of its "
            f"own and torch finds {count}. Use --nproc-per-node {count}, or device=cpu."
        )
    number = int(index or own)
    if number >= count:
        raise BadInput(f"{key}={kind}:{number} does not exist. The last one is {kind}:{count - 1}.")
    return torch.device(kind, number)


def may_leave_the_gpu_idle(options: DeviceOptions, envs_on: torch.device | None) -> bool:
    """Whether there is a GPU, and nothing but the size of the work speaks for using it."""
    asked_for = options.inference.startswith("cuda") or options.precision == "tf32"
    holds_the_envs = envs_on is not None and envs_on.type != "cpu"
    is_open = options.training == "auto" and not (asked_for or holds_the_envs)
    return is_open and torch.cuda.is_available()


def is_faster_on_the_cpu(update_work: int, acting_work: int) -> bool:
    """Whether a run is so small that a GPU would spend its time launching kernels."""
    return update_work < TINY_UPDATE and acting_work < SMALL_ACTING


def precision(options: DeviceOptions, training: torch.device) -> str:
    """What `device.precision` becomes. `auto` is bf16 on a GPU that has it, and else fp32."""
    if options.precision != "auto":
        return options.precision
    has_bf16 = training.type == "cuda" and torch.cuda.get_device_capability(training) >= (8, 0)
    return "bf16" if has_bf16 else "fp32"


def thread_count(
    options: DeviceOptions, training: torch.device, work: int, cpu_acting_work: int = 0
) -> int:
    """What `device.threads` becomes: one for small work, else as many as may be used.

    `work` is that of an update. If a GPU does it, what counts is the work of acting on the CPU.
    """
    if options.threads != "auto":
        return options.threads
    large = work >= SMALL_UPDATE if training.type == "cpu" else cpu_acting_work >= SMALL_ACTING
    # The user's own limit, which may list a count for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = cores_of_rank() if large else 1
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def acting_threads(threads: int, env_threads: int) -> int | None:
    """Fewer than `threads`, if need be: idle ones spin, and take the cores from the envs' own."""
    return max(threads - env_threads, 1) if env_threads and threads > 1 else None


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let torch use `count` threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def make_current(device: torch.device) -> None:
    """With several ranks, make a rank's GPU the current one, on which NCCL works."""
    if device.type == "cuda" and ranks.count() > 1:
        torch.cuda.set_device(device)


def wait_for(device: torch.device) -> None:
    """Return once `device` has done the work that it was given, so that a clock can be read."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


@contextmanager
def gpu_arithmetic(precision: str) -> Iterator[None]:
    """Inside the block, use kernels whose results repeat, and TF32 only if `precision` says so."""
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

        cuda.matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
        if not torch.are_deterministic_algorithms_enabled():
            torch.set_deterministic_debug_mode("warn")  # of an operation that has no such kernel
        for owner, name, value in (
            (cudnn, "deterministic", True),
            (cudnn, "benchmark", False),  # it would choose kernels by timing them
            # We read no memory before writing it, and filling it would double the kernels.
            (torch.utils.deterministic, "fill_uninitialized_memory", False),
        ):
            keep(owner, name)
            setattr(owner, name, value)
        yield
