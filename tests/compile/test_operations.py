"""Rows of the table that random programs leave out: backward passes, products and convolutions."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from rltrain.compile.native.building import build
from rltrain.compile.native.functions import ERROR_BOUNDS, WIDEST_ANGLE
from rltrain.compile.recording import record
from rltrain.runtime.devices import using_threads
from tests.compile.native_helpers import (
    HOST,
    RUNNABLE,
    assert_like_eager,
    natively,
    torch_calls,
)


def normal(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator, dtype=dtype, requires_grad=True) for s in shapes]


def with_gradients(function):
    def both(*inputs):
        result = function(*inputs)
        weights = (torch.arange(result.numel()).view(result.shape) % 5 - 2).to(result.dtype)
        return [result, *torch.autograd.grad(result, inputs, weights, allow_unused=True)]

    return both


LAYERS = {
    "activations": lambda x, y: x.tanh() + y.sigmoid() + F.relu(x) + F.leaky_relu(y, 0.2),
    "smooth": lambda x, y: F.silu(3 * x) + F.gelu(3 * y) + F.elu(x, 0.5) + F.softplus(9 * y, 2),
    "waves": lambda x, y: (5 * x).sin() * (5 * y).cos(),
    "softmax": lambda x, y: x.softmax(0) + y.log_softmax(-1),
    "layer norm": lambda x, y: F.layer_norm(x, [19], y[0], y[1]) + F.layer_norm(y, [7, 19]),
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none", delta=0.7),
    "arithmetic": lambda x, y: x.addcmul(x, y, value=2).addcdiv(x, 9 + y) + (9 + x).reciprocal(),
    "lerp": lambda x, y: x.lerp(y, 0.1) + x.lerp(y, 0.9) + x.lerp(y, y.detach().sigmoid()),
    "spread": lambda x, y: x.var(0) + y.std(0, correction=0) + (x**3).mean() + (9 + y[0]) ** -2,
    "slices": lambda x, y: x[1:6:2, -3] * y[-3:, 0] + x.clamp_min(0).clamp_max(1).sum(),
    "vectors": lambda x, y: x.mv(y[0]) + x[0].dot(y[1]),
    "ensemble": lambda x, y: torch.baddbmm(
        y[:2, None, :7], x.expand(2, -1, -1), torch.stack([x.T, y.T])
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_are_native_and_right(name):
    function, inputs = with_gradients(LAYERS[name]), normal((7, 19), (7, 19))
    assert torch_calls(function, *inputs) == []
    assert_like_eager(function, *inputs)


@pytest.mark.parametrize("machine", RUNNABLE)
@settings(max_examples=8)
@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 5, 6, 16, 23, 70, 300, 530])] * 3),
    turned=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from([torch.float32, torch.float32, torch.float64]),
)
def test_a_product_of_any_size_and_layout_matches_numpy(machine, sizes, turned, dtype):
    rows, terms, columns = sizes
    a, b = (t.detach() for t in normal((rows, terms), (terms, columns), dtype=dtype))
    a, b = (t.T.contiguous().T if turn else t for t, turn in zip((a, b), turned, strict=True))
    expected = a.double().numpy() @ b.double().numpy()
    np.testing.assert_allclose(natively(torch.mm, a, b, machine=machine)[0], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding", "channels_last"),
    [
        ((20, 20), (8, 8), 4, 0, True),
        ((9, 11), (3, 2), (2, 1), (1, 2), False),
        ((7, 7), (1, 1), 3, 0, True),
        ((13,), (4,), 3, 1, False),
        ((4, 5, 3), (2, 2, 2), 2, 1, False),
    ],
)
def test_a_convolution_and_its_gradients_are_native_and_right(
    image, kernel, stride, padding, channels_last
):
    def convolve(x, weight, bias):
        x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
        return getattr(F, f"conv{len(image)}d")(x, weight, bias, stride, padding)

    function, inputs = with_gradients(convolve), normal((3, 5, *image), (18, 5, *kernel), (18,))
    assert torch_calls(function, *inputs) == []
    assert_like_eager(function, *inputs, atol=1e-4)


def test_results_do_not_depend_on_the_number_of_threads():
    def network(x, kernel, weight):
        hidden = F.conv2d(x, kernel, stride=2).tanh().flatten(1)
        return (hidden @ weight).softmax(0)

    function, inputs = with_gradients(network), normal((37, 8, 21, 21), (19, 8, 3, 3), (1900, 50))
    results = []
    for threads in (1, 3):
        with using_threads(threads):
            results.append(natively(function, *inputs, machine=replace(HOST, threads=threads)))
    assert_close(*results, rtol=0, atol=0)
    assert_close(results[0][0], network(*inputs), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ERROR_BOUNDS)
def test_a_function_keeps_its_error_bound_over_all_of_float32(name):
    x = torch.arange(-(2**31), 2**31, 4099).to(torch.int32).view(torch.float32)  # NaNs too
    x = torch.cat([x, torch.tensor([0, -1, 1, math.inf, -math.inf, 88.72, 88.73, -103.9])])
    if name in ("sin", "cos"):
        x = torch.cat([x, torch.arange(1, 9_999) * math.pi / 2])  # near their zeros
        assert natively(getattr(torch, name), x[x.isfinite()])[0].abs().max() == 1
        x = x[~x.isfinite() | (x.abs() <= WIDEST_ANGLE)]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.double().numpy())
        rounded = exact.astype(np.float32)
    actual, finite = natively(getattr(torch, name), x)[0].numpy(), np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    last_places = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert last_places.max() <= ERROR_BOUNDS[name]


@pytest.mark.parametrize("divisor", [math.tau, 0.1, 3])
def test_the_remainder_of_floats_is_torchs(divisor):
    edges = torch.tensor([0, -1e-9, divisor, -divisor, 7 * divisor, math.inf, math.nan])
    x = torch.cat([edges, torch.linspace(-20, 20, 1001), torch.linspace(-1e6, 1e6, 1001)])
    assert not torch_calls(lambda x: x % divisor, x)
    assert_like_eager(lambda x: x % divisor, x, rtol=0, atol=0)


def test_a_long_sum_keeps_its_digits():
    total = natively(torch.sum, torch.full([3_000_000], 0.1))[0]
    assert total.item() == pytest.approx(300_000, rel=1e-6)


@pytest.mark.parametrize(
    ("use", "bad", "error"),
    [
        (lambda x, i: x.copy_(x[i]), 3, IndexError),
        (lambda x, i: x.copy_(x[i]), -4, IndexError),
        (lambda x, i: x.copy_(x.gather(0, i)), -1, IndexError),
        (lambda x, i: x.copy_(x.scatter_add(0, i, x)), 2**40, IndexError),
        (lambda x, i: x.copy_((7 % i).sum()), 0, ZeroDivisionError),
    ],
)
def test_a_bad_index_is_an_error_before_anything_uses_it(use, bad, error):
    x, index = torch.arange(3.0), torch.tensor([2, 1, 1])
    native = build(record(lambda: use(x, index)))
    index[1] = bad
    with pytest.raises(error, match="In compiled code"):
        native()
    assert x.tolist() == [0, 1, 2]
    index[1] = 1
    native()
    assert x.tolist() != [0, 1, 2]


def attention(x):
    return F.scaled_dot_product_attention(x[None], x[None], 2 * x[None])


def outputs_of(recurrent):
    return lambda x: recurrent(x)[0].atan()


def in_bfloat16(x):
    with torch.autocast("cpu", torch.bfloat16):
        return F.linear(x, x[0]).float()


@pytest.mark.parametrize(
    "make",
    [
        lambda: attention,
        lambda: in_bfloat16,
        lambda: outputs_of(nn.LSTM(4, 8)),
        lambda: outputs_of(nn.GRU(4, 8)),
        lambda: lambda x: x.sort(1)[0] * x.topk(1, 1)[0],
        lambda: lambda x: F.gelu(x, approximate="tanh") + torch.div(x, 0.3, rounding_mode="floor"),
        lambda: lambda x: torch.fft.rfft(x).real,
        lambda: nn.Sequential(nn.Conv1d(6, 6, 2, groups=3), nn.BatchNorm1d(6), nn.MaxPool1d(2)),
    ],
)
def test_what_is_not_lowered_runs_as_a_torch_call_between_native_code(make):
    torch.manual_seed(0)
    odd, inputs = make(), normal((3, 6, 4))
    function = with_gradients(lambda x: odd(2 * x) + 1)
    assert torch_calls(function, *inputs)
    assert_like_eager(function, *inputs)
