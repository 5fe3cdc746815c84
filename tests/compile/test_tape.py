"""A tape has to do what its calls and copies do when they run at once."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrain.compile.compiler import Compiler
from rltrain.compile.tape import Copies, Setting, Tape, later


@pytest.fixture(scope="module")
def machine():
    """Operations on a few shared numbers, none of which commute."""
    state, factor, rows = torch.zeros(2, 3), torch.zeros(3), np.zeros(2, np.int64)
    table, compiler = np.zeros((4, 3), np.float32), Compiler()
    program = compiler.add(lambda: (state.mul_(0.5).add_(factor), None)[1])
    compiler.compile()
    setting = Setting([factor.numpy(), rows])

    def set_inputs(number):
        factor[:], rows[:] = number, (number % 4, 3 - number % 4)
        setting.note()

    def run(names):
        for number, name in enumerate(names):
            operations[name](number)

    store, load = Copies((table, state.numpy(), rows)), Copies((state.numpy(), table[1:3], None))
    operations = {
        "set": set_inputs,
        "call": lambda number: program(),
        "store": lambda number: store(),
        "load": lambda number: load(),
        "python": lambda number: later(state.sub_, number),
    }
    return run, state.numpy(), table


@given(st.lists(st.sampled_from(["set", "call", "store", "load", "python"]), max_size=20))
def test_planning_changes_no_result(machine, names):
    run, *arrays = machine
    results, tape = [], Tape()
    for plans in (False, True):
        for array in arrays:
            array[:] = 1
        if plans:
            with tape.planning():
                run(["set", *names])
                tape.end_part()
            assert all((array == 1).all() for array in arrays)
            assert tape.run()
        else:
            run(["set", *names])
        results.append([array.tolist() for array in arrays])
    assert results[0] == results[1]


def test_a_halt_or_an_error_undoes_only_the_parts_that_have_not_run():
    index, values, flag = torch.zeros(1, dtype=torch.int64), torch.zeros(2), np.ones(1, bool)
    compiler = Compiler()
    program = compiler.add(lambda: (values.add_(values[index] + 1), None)[1])
    compiler.compile()
    program()  # its first call is checked in Python
    values.zero_()

    def planned(bad_index, halting_part):
        tape, undone, setting = Tape(), [], Setting([index.numpy(), flag])
        with tape.planning():
            for part in range(4):
                index[:], flag[:] = bad_index * (part == 1), part != halting_part
                setting.note()
                tape.halt_unless(flag)
                program()
                tape.add_undo(undone.append, part)
                tape.end_part()
        return tape, undone

    tape, undone = planned(0, halting_part=2)
    assert not tape.run(4)
    tape.abandon()
    assert (values.tolist(), undone) == ([3, 3], [3, 2])
    tape, undone = planned(5, halting_part=None)
    with pytest.raises(IndexError, match="out of range"):
        tape.run(4)
    assert tape.parts_done == 1
