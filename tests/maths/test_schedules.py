import pytest

from rltrain.maths.schedules import Schedule, value_at


def test_a_schedule_is_linear_over_its_fraction_and_then_flat():
    schedule = Schedule(start=1.0, end=0.2, fraction=0.5)
    values = [value_at(schedule, progress) for progress in (0, 0.25, 0.5, 0.9)]
    assert values == pytest.approx([1.0, 0.6, 0.2, 0.2])
    assert value_at(0.3, 0.7) == 0.3
