"""The processes of one run under `torchrun`. A run without it is a group of one.

Every rank has to call the same functions in the same order. Rank 0 leads: it alone writes the
run's files and evaluates.
"""

import functools
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rltrain.compile.recording import on_host
from rltrain.errors import RunFailure
from rltrain.system.resources import usable_cores

T = TypeVar("T")
_PATIENCE = timedelta(days=1)  # the others wait through the leader's evaluations
_PATIENCE_AT_START = timedelta(minutes=5)  # a rank that has refused its input never comes
_SILENCE = 60  # seconds without an answer, after which a node counts as gone


@functools.cache
def count() -> int:
    """Slurm and others also set WORLD_SIZE, for jobs that are not one run."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def number() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def leads() -> bool:
    return number() == 0


def on_this_machine() -> tuple[int, int]:
    """This rank's number among those on its machine, and their count."""
    if count() == 1:
        return 0, 1
    return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])


def available_cores() -> int:
    """The cores that the system allows, or this job's share of them in a sweep."""
    share = os.environ.get("RLTRAIN_CORES", "")
    return min(usable_cores(), max(int(share), 1)) if share.isdecimal() else usable_cores()


def cores_of_rank() -> int:
    """This rank's share of `available_cores`."""
    return max(available_cores() // on_this_machine()[1], 1)


@contextmanager
def joined() -> Iterator[None]:
    """Waits until every rank is here."""
    if count() > 1 and not dist.is_initialized():
        _join()
        try:
            yield
        finally:
            dist.destroy_process_group()
    else:
        yield


def total(tensor: Tensor) -> Tensor:
    """The sum over ranks. This may be called inside a compiled step."""
    return _reduced(tensor, dist.ReduceOp.SUM) if count() > 1 else tensor


def mean(tensor: Tensor) -> Tensor:
    return total(tensor) / count() if count() > 1 else tensor


def largest(tensor: Tensor) -> Tensor:
    return _reduced(tensor, dist.ReduceOp.MAX) if count() > 1 else tensor


def pooled(items: list[T]) -> list[T]:
    """The items of all ranks, in their order. It is quick if there are none."""
    if count() == 1 or not total(torch.tensor([len(items)])):
        return items
    lists: list[Any] = [None] * count()
    with _keeping_contact():
        dist.all_gather_object(lists, items)
    return [item for own in lists for item in own]


def from_leader(work: Callable[[], T]) -> T:
    """Only the leader does `work`, and every rank gets its result."""
    return pooled([work()] if leads() else [])[0]


def wait_for_all() -> None:
    pooled([])


def _join() -> None:
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    backend, earlier = "cpu:gloo,cuda:nccl" if has_nccl else "gloo", _open_sockets()
    try:
        dist.init_process_group(backend, timeout=_PATIENCE_AT_START)
    except RuntimeError as error:
        raise RunFailure(
            f"Rank {number()} could not join the others: {str(error).splitlines()[0]}\n"
            "See whether another rank has ended with an error. If a node's own name resolves to "
            "127.x.x.x, set GLOO_SOCKET_IFNAME to the network interface that reaches the others."
        ) from None
    assert dist.group.WORLD
    dist.group.WORLD.set_timeout(_PATIENCE)
    for name, descriptor in _open_sockets().items():
        if name not in earlier:
            _end_on_silence(descriptor)


def _open_sockets() -> dict[str, int]:
    """The descriptor of each, by a name that is never used again. Only Linux lists them."""
    found = {}
    for file in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            found[str(file.readlink())] = int(file.name)
    return {name: found[name] for name in found if name.startswith("socket:")}


def _end_on_silence(descriptor: int) -> None:
    """A node that loses its power or its link closes no connection, and gloo would wait on.

    TCP's probes are answered by the other node's kernel, so its rank may be busy for any time.
    """
    if sys.platform == "linux":
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connection.setsockopt(socket.IPPROTO_TCP, option, max(_SILENCE // 12, 1))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _SILENCE)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)


def _reduced(tensor: Tensor, operation: Any) -> Tensor:
    result = tensor.detach().clone(memory_format=torch.contiguous_format)
    on_host(functools.partial(_all_reduce, operation), result)
    return result


def _all_reduce(operation: Any, tensor: Tensor) -> None:
    with _keeping_contact():
        dist.all_reduce(tensor, operation)


@contextmanager
def _keeping_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunFailure(
            f"Rank {number()} lost contact with another, which has probably failed, been "
            f"killed or been cut off: {str(error).splitlines()[0]}"
        ) from None
