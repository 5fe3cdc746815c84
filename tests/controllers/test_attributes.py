"""What a controller keeps has to come back as it was, or to say that it cannot."""

from types import SimpleNamespace as Thing

import pytest

from rltrain.policy.attributes import load_attributes, saved_attributes


def test_what_it_has_used_up_does_not_come_back():
    def fresh():
        return Thing(route=[Thing(to=1), Thing(to=2)], stops={"a": Thing(), "b": Thing()})

    used = fresh()
    del used.route[0], used.stops["a"]
    assert load_attributes(fresh(), saved_attributes(used)) == used


def test_one_object_in_two_places_cannot_be_saved():
    loop = Thing(integral=0.0)
    with pytest.raises(TypeError, match=r"both self\.a and self\.active"):
        saved_attributes(Thing(a=loop, active=loop))


def test_only_a_closure_without_state_can_be_saved():
    total, gain = 0.0, 2.0

    def integrate(error):
        nonlocal total
        total += error

    assert saved_attributes(Thing(f=lambda error: gain * error))
    with pytest.raises(TypeError, match="state of its own"):
        saved_attributes(Thing(f=integrate))
