"""Values that change linearly over a run, and things that fall due in it."""

from typing import Annotated

from pydantic import Field

from rltrain.config.options import NonNegative, Options, described


class Schedule(Options):
    """A value that goes linearly from `start` to `end`, and then stays."""

    start: NonNegative
    end: NonNegative
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0  # the share of the run that it takes


class Delayed(Schedule):
    """A schedule that is 0 for the share `wait` of the run, and fades in over as long again."""

    wait: Annotated[float, Field(gt=0)]


Scheduled = Annotated[
    NonNegative | Schedule,
    described("a number of 0 or more, or a schedule such as {start: 3e-4, end: 0, fraction: 1}"),
]


def value_at(value: Scheduled, progress: float) -> float:
    """The value when `progress`, a share of the run, is done."""
    if isinstance(value, float) or not isinstance(value, Schedule):  # the first test is quicker
        return value
    share = min(progress / value.fraction, 1.0)
    faded_in = min(max(progress / value.wait - 1, 0.0), 1.0) if isinstance(value, Delayed) else 1.0
    return faded_in * ((1 - share) * value.start + share * value.end)


def delayed(value: Scheduled, wait: float) -> Delayed:
    """`value`, after a wait of that share of the run."""
    schedule = value if isinstance(value, Schedule) else Schedule(start=value, end=value)
    return Delayed(**schedule.model_dump(), wait=wait)


def passes_multiple(before: int, step: int, every: int) -> bool:
    """Whether a multiple of `every` lies in (before, step]. Never, if `every` is 0."""
    return every > 0 and step // every > before // every
