import random
from contextlib import nullcontext

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from rltrain.compile.native.building import optimized
from rltrain.compile.native.running import Executable
from rltrain.compile.recording import record
from rltrain.compile.user_frames import UserFrames
from tests.compile.native_helpers import OTHER_SYSTEMS, RUNNABLE, as_step, assert_like_eager
from tests.compile.random_programs import LINES, random_inputs, random_program

SEEDS, LENGTHS = st.integers(0, 2**32), st.integers(1, 30)


@pytest.fixture(autouse=True)
def _python_is_not_followed(monkeypatch):
    """These programs keep no Python state, and searching their tables for it would take longest."""
    monkeypatch.setattr(UserFrames, "following", lambda self, ours_too: nullcontext())


def drawn(seed, length):
    """A failure shrinks to the shortest start of its program that still fails."""
    rng = random.Random(seed)
    inputs = random_inputs(rng)
    return inputs, *random_program(rng, inputs, length)


def compare(machine, seed, length):
    inputs, lines, function = drawn(f"{machine.cpu} {machine.vector_bytes} {seed}", length)
    note(f"{inputs=}\n{lines=}")
    assert_like_eager(function, *inputs, machine=machine)


@pytest.mark.parametrize("machine", RUNNABLE)
@settings(max_examples=20)
@given(seed=SEEDS, length=LENGTHS)
def test_a_random_program_does_what_eager_torch_does(machine, seed, length):
    compare(machine, seed, length)


@pytest.mark.parametrize("system", OTHER_SYSTEMS)
@settings(max_examples=3)
@given(seed=SEEDS)
def test_a_random_program_builds_for_other_systems_and_calls_no_library(system, seed):
    machine, (inputs, _, function) = OTHER_SYSTEMS[system], drawn(seed, 20)
    plan = Executable(optimized(record(as_step(function, inputs)[0]), machine), machine)
    words = [line.split() for line in machine.assembly(plan.module.source()).splitlines()]
    assert any(line[:1] in (["ret"], ["retq"]) for line in words)
    called = {line[1].lstrip("_") for line in words if line[:1] in (["bl"], ["callq"])}
    assert all(name[0] == "*" or name[1:].isdigit() or name == "chkstk" for name in called), called


def test_the_programs_use_every_kind_of_line():
    used = {line[0] for seed in range(80) for line in drawn(seed, 30)[1]}
    assert used == set(LINES)
