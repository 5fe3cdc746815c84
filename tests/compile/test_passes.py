"""What the passes save, and loops and calls of the host between native code."""

import pytest
import torch

from rltrain.compile.native.building import build, show
from rltrain.compile.native.instructions import Map, Product, Reduce
from rltrain.compile.native.passes.arena import Arena
from rltrain.compile.recording import each, on_host, record
from rltrain.runtime.optimizer import Adam, AdamOptions
from tests.compile.native_helpers import assert_like_eager, lowered


def test_a_chain_into_a_sum_is_one_loop_and_dead_work_is_dropped():
    def function(x, y):
        _unused = (x @ x.T).exp()
        return ((x * y[:, None] + 1).relu().T.tanh()).sum(0)

    program = lowered(function, torch.ones(5, 9), torch.ones(5))
    assert [type(item) for item in program] == [Reduce, Map]
    assert Arena(program).size == 64


def test_adam_passes_over_its_weights_once():
    options = AdamOptions(epsilon=1e-8, beta1=0.9, beta2=0.99, weight_decay=0, max_grad_norm=1)
    adam = Adam([torch.nn.Parameter(torch.ones(50))], options)
    program = lowered(adam.step, torch.ones(50), torch.tensor(0.1))
    (update,) = (item for item in program if isinstance(item, Map) and item.shape == (50,))
    assert len(update.targets) == 3


def test_temporaries_that_never_meet_share_memory():
    def function(x):
        for _ in range(10):
            x = x @ x
        return x

    program = lowered(function, torch.eye(16))
    assert sum(isinstance(item, Product) for item in program) == 10
    assert Arena(program).size == 2 * 16 * 16 * 4


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("inner", [torch.tanh, torch.atan], ids=["native", "with a torch call"])
def test_a_loop_carries_values_from_turn_to_turn(reverse, inner):
    def function(inputs, weight):
        states, total, scaled = torch.ones(6, 3, 4), torch.zeros(3, 4), weight * 0.5

        def turn(before, after, now):
            after.copy_(inner(before @ scaled + now) @ scaled.T)
            total.add_(after * total.sum().clamp(1, 2))

        ends = (states[1:], states[:-1]) if reverse else (states[:-1], states[1:])
        each(turn, *ends, inputs, reverse=reverse)
        return states, total

    torch.manual_seed(0)
    assert_like_eager(function, torch.randn(5, 3, 4), torch.randn(4, 4))


def test_the_host_sees_and_changes_a_temporary():
    x, seen = torch.ones(3), []

    def step():
        doubled = x * 2
        on_host(lambda tensor: seen.append(tensor.add_(1).tolist()), doubled)
        x.copy_(doubled * 10)

    build(record(step))()
    assert (seen, x.tolist()) == ([[3, 3, 3]], [30, 30, 30])


def test_the_listing_shows_each_instruction():
    x, weight, out = torch.ones(8, 16), torch.ones(16, 16), torch.zeros(8)
    lines = show(lambda: out.copy_((x @ weight).atan().tanh().sum(1))).splitlines()
    heads = [line for line in lines if not line.startswith(" ")]
    assert heads == ["product", "call aten.atan.default", "reduce [8, 16]", "map [8]"]
    assert "    t4[@0 8:1 16:0] = sum(tanh(t1[@0 8:16 16:1]))" in lines
