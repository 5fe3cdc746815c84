"""Compares native code with eager torch on made-up inputs, before a run relies on it.

The function's tensors are borrowed for this and then put back. Those that still hold only zeros,
such as an empty replay, are filled with seeded random numbers. The others, such as the weights,
keep their values.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rltrain.compile.native.running import NativeFunction
from rltrain.compile.recording import Recording, Step, without_host_calls

LARGEST_CHECKED = 32 * 2**20  # bytes of temporaries and changed tensors; a check doubles them
FILLED = 2**16  # elements at the start of a tensor, so that a large replay stays untouched
TOLERANCE = 0.001  # of the change that the function makes to a tensor
# Rounding tips a ReLU in up to half of a large network's trials, but a fault spoils them all.
TRIALS = 8

PASSED, FAILED, TOO_LARGE, NO_INPUTS = "passed", "failed", "too large", "no valid inputs"


def outcome(step: Step, native: NativeFunction, recording: Recording) -> str:
    """How the native code compares with the eager function, in a word for `run.json`."""
    if native.arena.size + sum(tensor.nbytes for tensor in recording.written) > LARGEST_CHECKED:
        return TOO_LARGE
    blank = [tensor[:FILLED] for tensor in recording.live if not tensor[:FILLED].any()]
    borrowed = [*blank, *recording.written]
    originals = _copies(borrowed)
    mismatches = 0
    try:
        # Whole numbers may be indices, so try smaller ones if eager torch refuses them.
        for seed, whole_below in enumerate([4] * TRIALS + [2] * TRIALS + [1] * TRIALS):
            _assign(borrowed, originals)
            _fill(blank, torch.Generator().manual_seed(seed), whole_below)
            agreed = _trial(step, native, recording.written)
            if agreed:
                return PASSED
            mismatches += agreed is False
            if mismatches == TRIALS:
                break
        return FAILED if mismatches else NO_INPUTS
    finally:
        _assign(borrowed, originals)


def _trial(step: Step, native: Callable[[], object], written: Sequence[Tensor]) -> bool | None:
    """None if eager torch refuses the inputs."""
    before = _copies(written)
    with without_host_calls():
        try:
            step()
        except (IndexError, RuntimeError):
            return None
        expected = _copies(written)
        _assign(written, before)
        try:
            native()
        except (IndexError, RuntimeError, ZeroDivisionError):
            return False
    return all(map(_is_close, written, expected, before))


def _is_close(actual: Tensor, expected: Tensor, before: Tensor) -> bool:
    if not expected.dtype.is_floating_point:
        return torch.equal(actual, expected)
    finite = expected.isfinite()
    if not torch.equal(actual[~finite].nan_to_num(), expected[~finite].nan_to_num()):
        return False
    actual, expected, before = (t[finite].double() for t in (actual, expected, before))
    change = (expected - before).nan_to_num(0, 0, 0).norm()
    return bool((actual - expected).norm() <= TOLERANCE * change + 1e-6 * expected.norm())


def _fill(tensors: Sequence[Tensor], generator: torch.Generator, whole_below: int) -> None:
    for tensor in tensors:
        uniform = torch.rand(tensor.shape, generator=generator)
        if tensor.dtype.is_floating_point:
            tensor.copy_(0.01 + 0.3 * uniform)  # fit for a rate, a probability or a variance too
        elif tensor.dtype == torch.bool:
            tensor.copy_(uniform < 0.8)
        else:
            tensor.copy_(uniform * (256 if tensor.dtype == torch.uint8 else whole_below))


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


def _assign(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
