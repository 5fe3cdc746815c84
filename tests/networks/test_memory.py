import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rltrain.networks.memory import Memory, unroll
from tests.helpers import compose

OPTIONS = compose(
    "env=CartPole-v1", "network.memory_size=4", "network.orthogonal=false"
).run.network


def torchs_twin(memory, kind, layers):
    twin = getattr(nn, kind.upper())(3, 4, layers).double()
    for layer in range(layers):
        for side, ours in (("ih", memory.from_input), ("hh", memory.from_carry)):
            getattr(twin, f"weight_{side}_l{layer}").data = ours[layer].weight.data
            getattr(twin, f"bias_{side}_l{layer}").data = ours[layer].bias.data
    return twin


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
@given(st.integers(1, 3), st.lists(st.booleans(), max_size=5))
def test_outputs_and_gradients_match_torchs_layers_through_resets(kind, layers, starts):
    torch.manual_seed(0)
    memory = Memory(
        3, OPTIONS.model_copy(update={"memory": kind, "memory_layers": layers})
    ).double()
    twin, starts = torchs_twin(memory, kind, layers), [True, *starts]
    inputs, target = torch.randn(len(starts), 3).double().requires_grad_(), torch.randn(4).double()

    stale = torch.randn(1, memory.carry_size).double()
    ours = memory.output(unroll([memory], [inputs], stale, torch.tensor(starts)[:, None]))
    episodes = inputs.tensor_split([t for t, start in enumerate(starts) if start][1:])
    theirs = torch.cat([twin(episode)[0] for episode in episodes])

    assert_close(ours, theirs)
    weights = [memory.from_input[-1].weight, memory.from_carry[0].weight, memory.from_carry[0].bias]
    twins = [getattr(twin, f"weight_ih_l{layers - 1}"), twin.weight_hh_l0, twin.bias_hh_l0]
    assert_close(
        torch.autograd.grad((ours @ target).square().sum(), [inputs, *weights]),
        torch.autograd.grad((theirs @ target).square().sum(), [inputs, *twins]),
    )
