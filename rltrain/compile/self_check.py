"""Compares compiled code with eager torch, before a run relies on it.

The function's tensors are borrowed for this and then put back. They are compared in *parts*: a
flat vector of weights is cut where its parameters meet, and so is any vector of the same length,
such as Adam's moments. So the gradient of a small layer cannot hide beside that of a large one.
"""

import enum
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rltrain.compile.recording import Function, Recording, without_host_calls
from rltrain.compile.torch_private import storage_id
from rltrain.compile.trace import events_in, inputs_of

FILLED = 2**16  # elements at the start of a tensor, so that a large replay stays untouched
TOLERANCE = 0.001  # of the change that the function makes to a part
COARSE_TOLERANCE = 0.03  # where products have 8 or 10 bits: bfloat16, TF32
# In moments that are still zero. Larger numbers would swamp the gradient. With none at all, Adam
# would make a whole step of a gradient that is only rounding.
FAINT = 1e-10
# Rounding tips a ReLU in up to half of a large network's trials, but a fault spoils them all.
TRIALS = 8
SMALL = 100_000  # weights; with fewer, more trials look for inputs that give each a gradient

Key = tuple[int, int]  # of a part: its tensor's place in `Recording.written`, and its start
_RAN = (-1, 0)  # stands for whether the code ran at all


class CheckResult(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    PARTLY_PASSED = enum.auto()  # these inputs gave some parameter no gradient, or only rounding
    NO_INPUTS = enum.auto()  # eager torch refused all of them


def compare(
    function: Function,
    code: Callable[[], object],
    recording: Recording,
    make_up_inputs: bool = True,
    coarse: bool = False,
) -> CheckResult:
    """How `code` compares with the eager `function`.

    With `make_up_inputs`, tensors that still hold only zeros, such as an empty replay, get seeded
    random numbers. Otherwise the function runs on what they hold.
    """
    inputs = _Inputs(recording, make_up_inputs)
    dtypes = {ref.dtype for event in events_in(recording.trace) for ref in inputs_of(event)}
    coarse = coarse or bool(dtypes & {torch.bfloat16, torch.float16})
    tolerance = COARSE_TOLERANCE if coarse else TOLERANCE
    # For each part, its change in a trial where it differed, and its largest where it agreed.
    differed, agreed = dict[Key, float](), dict[Key, float]()
    result, trials, unjudged = CheckResult.NO_INPUTS, 0, set[Key]()
    try:
        # Whole numbers may be indices, so try smaller ones if eager torch refuses them.
        for seed, whole_below in enumerate([4] * TRIALS + [2] * TRIALS + [1] * TRIALS):
            inputs.make(seed, whole_below)
            if (parts := _trial(function, code, inputs, tolerance)) is None:
                continue
            for key, part in parts.items():
                if part.agrees:
                    agreed[key] = max(agreed.get(key, 0.0), part.change)
                elif part.is_unstable:
                    unjudged.add(key)
                else:
                    differed.setdefault(key, part.change)
            # A trial that left out an update says nothing about it.
            doubted = differed.keys() - unjudged
            if any(agreed.get(key, -1.0) < 0.01 * differed[key] for key in doubted):
                result = CheckResult.FAILED
            elif inputs.all_learned(agreed) and unjudged <= agreed.keys():
                return CheckResult.PASSED
            else:
                result = CheckResult.PARTLY_PASSED
            trials += 1
            wants_more = make_up_inputs and inputs.are_small and trials < TRIALS // 2
            if trials == TRIALS or (result is CheckResult.PARTLY_PASSED and not wants_more):
                break
        return result
    finally:
        inputs.put_back()


class _Inputs:
    """Gives the function's tensors other values for each trial."""

    def __init__(self, recording: Recording, make_up: bool) -> None:
        live = {storage_id(tensor): tensor for tensor in recording.live}
        written = set(map(storage_id, recording.written))
        cuts: dict[int, set[int]] = defaultdict(set)  # by the length of a vector
        self._weights: list[Tensor] = []
        for ref in sorted(recording.parameters, key=lambda ref: ref[2:]):
            if ref.storage in written and ref.dtype == (flat := live[ref.storage]).dtype:
                cuts[len(flat)] |= {0, ref.start, ref.stop, len(flat)}
                self._weights.append(flat[ref.start : ref.stop])
        self.cuts = {length: sorted(places) for length, places in cuts.items()}

        of_weights = {ref.storage for ref in recording.parameters}
        blank = [x for key, x in live.items() if key not in of_weights and not x[:FILLED].any()]
        is_moment = {storage_id(x) for x in blank if len(x) in cuts and x.is_floating_point()}
        self._moments = {
            n: x for n, x in enumerate(recording.written) if storage_id(x) in is_moment
        }
        others = [x[:FILLED] for x in blank if storage_id(x) not in is_moment & written]
        self._blank = others if make_up else []
        self._borrowed = [*self._blank, *recording.written]
        self._originals = _copies(self._borrowed)
        self.written, self.are_small = recording.written, sum(cuts) < SMALL

    def make(self, seed: int, whole_below: int) -> None:
        self.put_back()
        generator = torch.Generator().manual_seed(seed)
        for tensor in self._blank:
            uniform = torch.rand(tensor.shape, generator=generator)
            if tensor.dtype.is_floating_point or tensor.dtype.is_complex:
                tensor.copy_(0.01 + 0.3 * uniform)  # fit for a rate, a probability or a variance
            elif tensor.dtype == torch.bool:
                tensor.copy_(uniform < 0.8)
            else:
                tensor.copy_(uniform * (256 if tensor.dtype == torch.uint8 else whole_below))
        for tensor in self._moments.values():
            tensor.fill_(FAINT)
        for weights in self._weights:
            # A layer of zeros would stop the gradient of those before it.
            is_zero = not weights.any()
            if is_zero or seed:
                noise = torch.randn(weights.shape, generator=generator).to(weights.device)
                weights.add_(0.01 * noise if is_zero else 1e-4 * noise * weights)

    def nudge(self) -> None:
        """Move each weight by about its last digit."""
        generator = torch.Generator().manual_seed(0)
        for weights in self._weights:
            noise = torch.randn(weights.shape, generator=generator).to(weights.device)
            weights.add_(2e-7 * noise * weights)

    def all_learned(self, changes: dict[Key, float]) -> bool:
        """Whether each parameter has had a gradient, by the `changes` of its moments."""
        moved = {
            (len(self._moments[place]), start)
            for (place, start), change in changes.items()
            if place in self._moments and change > 100 * FAINT
        }
        return all((n, start) in moved for n, cuts in self.cuts.items() for start in cuts[:-1])

    def put_back(self) -> None:
        _assign(self._borrowed, self._originals)


@dataclass(frozen=True)
class _Part:
    agrees: bool
    change: float  # the norm of what eager torch did to it
    error: float = 0.0
    # Rounding alone moves it as far, as when batch norm gets a batch of equal rows.
    is_unstable: bool = False


def _trial(
    function: Function, code: Callable[[], object], inputs: _Inputs, tolerance: float
) -> dict[Key, _Part] | None:
    """None if eager torch refuses the inputs."""
    written, before = inputs.written, _copies(inputs.written)

    def compared_after(call: Callable[[], object]) -> dict[Key, _Part]:
        call()
        parts = {_RAN: _Part(True, 0.0)}
        for place, (actual, right, old) in enumerate(zip(written, expected, before, strict=True)):
            cuts = inputs.cuts.get(len(actual), [0, len(actual)])
            compared = _compared(actual.cpu(), right.cpu(), old.cpu(), cuts, tolerance)
            parts |= {(place, start): part for start, part in zip(cuts, compared, strict=False)}
        _assign(written, before)
        return parts

    with without_host_calls():
        try:
            function()
        except (IndexError, RuntimeError, ValueError):
            return None
        expected = _copies(written)
        _assign(written, before)
        try:
            parts = compared_after(code)
            if all(part.agrees for part in parts.values()):
                return parts
            inputs.nudge()
            nudged = compared_after(function)
        except (IndexError, RuntimeError, ZeroDivisionError):
            return {_RAN: _Part(False, 0.0)}
    return {
        key: replace(part, is_unstable=0 < part.error < 10 * nudged[key].error)
        for key, part in parts.items()
    }


def _compared(
    actual: Tensor, expected: Tensor, before: Tensor, cuts: list[int], tolerance: float
) -> list[_Part]:
    if not (expected.is_floating_point() or expected.is_complex()):
        return [_Part(torch.equal(actual, expected), float(not torch.equal(expected, before)))]
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    error = (actual - expected).abs().masked_fill_(is_same, 0)  # NaN where only one is
    change, size = (x.abs().nan_to_num_(0, 0, 0) for x in (expected - before, expected))
    # What is zero in theory holds rounding: of the gradients beside it, or of numbers near 1.
    rounding = 0.001 * tolerance * (float(change.max()) if len(cuts) > 2 else 0.1)
    parts = []
    for start, stop in itertools.pairwise(cuts):
        errors, changes, sizes = (_norm(x[start:stop]) for x in (error, change, size))
        allowed = tolerance * changes + 1e-6 * sizes + rounding * (stop - start) ** 0.5
        parts.append(_Part(errors <= allowed, changes, errors))
    return parts


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


def _assign(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
