"""Resolves the `device` section. Every `auto` follows from the config and the hardware alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from rltrain.config.options import Count, Options, described
from rltrain.errors import BadInput
from rltrain.runtime import ranks
from rltrain.runtime.cores import available_cores, cores_of_rank

SMALL_ACTING = 5_000_000  # multiply-adds; below this, a GPU's latency outweighs its speed
SMALL_UPDATE = 20_000_000  # multiply-adds; below this, threads cost more than they give


class DeviceOptions(Options):
    inference: str
    training: str
    compile: Annotated[bool | Literal["auto"], described("auto, true or false")]
    precision: Literal["auto", "fp32", "tf32", "bf16"]
    threads: Annotated[
        Annotated[Count, Field(le=1024)] | Literal["auto"], described("auto, or 1 to 1024")
    ]


def check(options: DeviceOptions) -> None:
    inference_device(options, training_device(options), work=0)


def reusing(options: DeviceOptions, earlier: Mapping[str, Any]) -> DeviceOptions:
    """Give each `auto` the value that it had before a resume, if this machine allows them all."""
    keys = ("training", "inference", "threads") if ranks.count() == 1 else ("threads",)
    kept = {key: earlier[key] for key in keys if key in earlier and getattr(options, key) == "auto"}
    if kept.get("threads", 1) > available_cores():
        del kept["threads"]
    reused = options.model_copy(update=kept)
    try:
        check(reused)
    except BadInput:
        return options
    return reused


def training_device(options: DeviceOptions) -> torch.device:
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    name = automatic if options.training == "auto" else options.training
    device = checked_device("device.training", name)
    if options.precision == "tf32" and device.type != "cuda":
        raise BadInput("device.precision=tf32 only exists on a CUDA GPU. Use fp32 or bf16.")
    return device


def inference_device(options: DeviceOptions, training: torch.device, work: int) -> torch.device:
    """`work` is the multiply-adds of one step of acting."""
    if options.inference != "auto":
        return checked_device("device.inference", options.inference)
    return torch.device("cpu") if work < SMALL_ACTING else training


def env_device(options: DeviceOptions, training: torch.device) -> torch.device:
    """Where a batched env is asked to keep its tensors."""
    return inference_device(options, training, work=SMALL_ACTING)


def precision(options: DeviceOptions, training: torch.device) -> str:
    if options.precision != "auto":
        return options.precision
    has_bf16 = training.type == "cuda" and torch.cuda.get_device_capability(training) >= (8, 0)
    return "bf16" if has_bf16 else "fp32"


def thread_count(options: DeviceOptions, training: torch.device, work: int) -> int:
    """`work` is the multiply-adds of one update's forward pass."""
    if options.threads != "auto":
        return options.threads
    return cores_of_rank() if training.type == "cpu" and work >= SMALL_UPDATE else 1


def acting_threads(threads: int, env_threads: int) -> int | None:
    """Fewer than `threads`, if need be: idle ones spin, and take the cores from the envs' own."""
    return max(threads - env_threads, 1) if env_threads and threads > 1 else None


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def set_gpu_arithmetic(precision: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    torch.backends.cudnn.deterministic = True


def checked_device(key: str, name: str) -> torch.device:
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
    number = int(index or ranks.on_this_machine()[0])  # each rank has a GPU of its own
    if number >= count:
        raise BadInput(f"{key}={kind}:{number} does not exist. The last one is {kind}:{count - 1}.")
    return torch.device(kind, number)
