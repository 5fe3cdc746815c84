"""The simulated GPU refuses what a real one refuses. With a real one, the tests check that too."""

from contextlib import nullcontext

import pytest
import torch

from rltrain.compile.cuda_graph import capture
from tests.simulated_gpu import simulated

REFUSED = {
    "a CPU operand": lambda x: x + torch.ones(3),
    "a CPU result": lambda x: torch.zeros(()).add_(x.sum()),
    "a CPU part": lambda x: torch.stack([x.sum(), torch.ones(())]),
    "GPU indices of a CPU tensor": lambda x: torch.ones(3)[x.long()],
    "numpy": lambda x: x.numpy(),
    "a CPU generator": lambda x: x.normal_(generator=torch.Generator()),
    "a CPU generator's state": lambda x: torch.Generator().set_state(
        torch.Generator(x.device).get_state()
    ),
}
REFUSED_IN_A_GRAPH = {
    "item": lambda x: x.sum().item(),
    "if": lambda x: bool(x.sum() > 0),
    "tolist": lambda x: x.tolist(),
    "mask": lambda x: x[x > 0],
    "upload": lambda x: torch.ones(3).to(x.device),
    "tensor": lambda x: torch.tensor(2.0, device=x.device),
    "list index": lambda x: x[[0, 2]],
}


@pytest.fixture
def gpu():
    with simulated() as device:
        yield device


@pytest.fixture
def x(gpu):
    return torch.arange(3.0, device="cuda")


def test_a_tensor_is_on_the_gpu_and_has_values_and_gradients(x):
    (gradient,) = torch.autograd.grad((x.requires_grad_()[1:] ** 2 * torch.tensor(2.0)).sum(), x)
    assert gradient.device == torch.device("cuda:0")
    assert gradient.is_cuda
    assert gradient.tolist() == [0, 4, 8]


def test_it_leaves_no_trace():
    before = torch.cuda.is_available(), torch.Generator, torch.compile
    with simulated():
        assert torch.cuda.is_available()
    assert (torch.cuda.is_available(), torch.Generator, torch.compile) == before
    assert torch.zeros(1, device="meta").is_meta


@pytest.mark.parametrize("gpu", [simulated, pytest.param(nullcontext, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", REFUSED)
def test_what_a_gpu_refuses_is_refused(gpu, name):
    with gpu(), pytest.raises((RuntimeError, TypeError), match=r"device|state"):
        REFUSED[name](torch.arange(3.0, device="cuda"))


@pytest.mark.parametrize("name", REFUSED_IN_A_GRAPH)
def test_a_capture_refuses_what_makes_the_host_wait(x, name):
    REFUSED_IN_A_GRAPH[name](x)
    with pytest.raises(RuntimeError, match="not permitted when capturing"):
        capture(lambda: REFUSED_IN_A_GRAPH[name](x), warm_ups=0)


def test_a_graph_runs_only_when_replayed_and_holds_addresses_and_numbers(x):
    held = {"factor": torch.tensor(2.0), "term": torch.ones(3, device="cuda")}
    replay = capture(lambda: x.copy_(x * held["factor"] + held["term"]), warm_ups=0)
    assert x.tolist() == [0, 1, 2]
    held["factor"].fill_(100)
    held["term"].fill_(10)
    replay()
    assert x.tolist() == [10, 12, 14]
    held["term"] = held["term"] + 1
    with pytest.raises(RuntimeError, match="has been freed"):
        replay()


def test_a_copy_that_nobody_waits_for_is_late(x):
    host = torch.zeros(3).pin_memory()
    host.copy_(x, non_blocking=True)
    assert host.tolist() == [0, 0, 0]
    torch.cuda.synchronize()
    assert host.tolist() == [0, 1, 2]
    x.copy_(host, non_blocking=True)
    host.zero_()
    with pytest.raises(RuntimeError, match="overwritten"):
        torch.cuda.synchronize()


def test_transfers_and_reads_are_counted(gpu, x):
    with gpu.counting() as counts:
        x.copy_(torch.ones(3))
        (x + 1).cpu()
        x[0].item()
    assert counts == {"uploads": 1, "downloads": 1, "host reads": 1, "waits": 3, "kernels": 2}


def test_mps_has_no_float64_and_no_large_random_integers():
    with simulated("mps"):
        x = torch.zeros(3, device="mps")
        for refused in (x.double, lambda: torch.zeros(3, dtype=torch.float64).to("mps")):
            with pytest.raises(TypeError, match="float64"):
                refused()
        with pytest.raises(RuntimeError, match="63 bits"):
            x.long().random_()
