"""Kinds of tensor, Python data and loops, in native code and in the source of CUDA graphs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from rltrain.compile.cuda_graph import GraphedFunction
from rltrain.compile.recording import each, record
from rltrain.compile.trace import Untraceable
from tests.compile.native_helpers import (
    as_step,
    assert_both_replays_like_eager,
    natively,
    torch_calls,
)
from tests.simulated_gpu import simulated


def with_gradient(function):
    def both(x, *others):
        result = function(x, *others)
        weights = torch.arange(result.numel()).cos().view(result.shape)
        return result, *torch.autograd.grad(result, x, weights)

    return both


def as_complex(x):
    return torch.view_as_complex(x.view(len(x), -1, 2))


def assign(x, index, value):
    x = x * 2
    x[index] = value
    return x


FUNCTIONS = {
    "rotary": lambda x, z: torch.view_as_real(as_complex(x) * z[:3]),
    "a filter": lambda x, z: torch.fft.irfft(torch.fft.rfft(x) * z),
    "a complex product": lambda x, z: (as_complex(x).mH @ as_complex(x)).imag,
    "a lazy negation": lambda x, z: as_complex(x).conj().imag + 1,
    "a conjugated input": lambda x, z: (as_complex(x) * z.conj()[1:]).imag,
    "a column of ones": lambda x, z: assign(x, np.s_[:, 0], 1.0),
    "a column of zeros": lambda x, z: assign(x, np.s_[:, [1, 3]], 0.0),
    "a mask": lambda x, z: assign(x, x > 0, 0.5),
    "a list of columns": lambda x, z: x[:, [0, 2, 2]],
    "one_hot": lambda x, z: x * functional.one_hot(x.argmax(1), 6),
    "a literal that is changed": lambda x, z: x * torch.tensor([1.0, 2.0] * 3).add_(x[0].detach()),
    "a NumPy array": lambda x, z: x @ torch.from_numpy(np.tri(6, dtype=np.float32)[::2].T),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_eager_torchs(name):
    torch.manual_seed(0)
    x, z = torch.randn(5, 6, requires_grad=True), torch.randn(4, dtype=torch.complex64)
    assert_both_replays_like_eager(with_gradient(FUNCTIONS[name]), x, z)


@pytest.mark.parametrize("name", ["a column of ones", "a list of columns", "one_hot"])
def test_everyday_indexing_is_native(name):
    assert not torch_calls(lambda x: FUNCTIONS[name](x, None), torch.ones(5, 6))


@pytest.mark.parametrize(
    "name", ["a column of ones", "a column of zeros", "a list of columns", "one_hot"]
)
def test_everyday_indexing_becomes_a_graph_that_needs_nothing_from_the_host(name):
    def function(x):
        return FUNCTIONS[name](x, None) * torch.tensor(0.5) + torch.tensor([1.0], device=x.device)

    x = torch.arange(30.0).sin().view(5, 6)
    with simulated() as gpu:
        step, (output,) = as_step(function, [x.cuda()])
        graph = GraphedFunction(record(step), fuse=False)
        with gpu.counting() as counts:
            graph()
        assert counts == {"graph replays": 1}
        assert torch.equal(output.cpu(), function(x))


def test_one_hot_checks_its_indices():
    index, out = torch.zeros(2, dtype=torch.int64), torch.zeros(2, 3)

    def function(shift):
        return out + functional.one_hot(index + shift, 3)

    assert natively(function, torch.tensor(2))[0].tolist() == [[0, 0, 1]] * 2
    with pytest.raises((IndexError, RuntimeError)):
        natively(function, torch.tensor(3))


@settings(max_examples=15)
@given(
    order=st.permutations([0, 1, 2]),
    steps=st.tuples(*[st.integers(1, 2)] * 3),
    reverse=st.tuples(st.booleans(), st.booleans()),
    inner=st.sampled_from([torch.tanh, torch.atan]),
)
def test_loops_nest_and_take_any_strides(order, steps, reverse, inner):
    def function(grid):
        cells = grid.permute(order)[1 :: steps[0], :: steps[1], 1 :: steps[2]]
        results, total = torch.zeros_like(cells), torch.tensor(0.0)
        weights = torch.arange(1.0, 1 + cells.shape[1])

        def row(own, result):
            scale = own.sum().cos()

            def cell(values, target, weight):
                total.mul_(0.5).add_(inner(values * scale).sum())
                target.copy_(values * weight + total)
                values.neg_()

            each(cell, own, result, weights, reverse=reverse[1])
            result.add_(total)

        each(row, cells, results, reverse=reverse[0])
        return results, total

    assert_both_replays_like_eager(function, torch.arange(120.0).sin().view(4, 5, 6))


def rebinding(x):
    total = x[0] * 0

    def add(row):
        nonlocal total
        total = total + row

    each(add, x)


def counting(x):
    turns = []
    each(lambda row: (turns.append(0), row.mul_(len(turns))), x)


def learning(x):
    weight = torch.ones(2, requires_grad=True)
    each(lambda row: row.copy_(weight), x * 1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(rebinding, "leaves a turn"), (counting, "from turn to turn"), (learning, "gradient")],
)
def test_a_loop_whose_turns_differ_is_refused(function, cause):
    x = torch.ones(3, 2)
    with pytest.raises(Untraceable, match=cause):
        record(lambda: function(x))
