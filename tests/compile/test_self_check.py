"""Faults are planted in the recorded code alone, and the check has to find each."""

import itertools
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from rltrain.compile import self_check
from rltrain.compile.compiler import CannotCompile, Compiler
from rltrain.compile.cuda_graph import GraphedFunction
from rltrain.compile.native.building import build as build_native
from rltrain.compile.recorder import Recorder
from rltrain.compile.recording import record
from rltrain.compile.self_check import CheckResult
from rltrain.compile.torch_private import current_dispatch_mode, storage_id
from rltrain.runtime.optimizer import Adam
from tests.compile.native_helpers import playback
from tests.helpers import train_rounds
from tests.simulated_gpu import simulated
from tests.simulated_gpu.cases import ALGORITHMS, CASES

ON_THE_GPU = [
    pytest.param(name, "cuda", marks=() if name in ("ppo", "ddpg") else pytest.mark.slow)
    for name in ALGORITHMS
]


@pytest.fixture
def factors(monkeypatch):
    """For each parameter of each optimiser, what its recorded gradient is multiplied by."""
    start, step, factors = Adam.__init__, Adam.step, {}

    def start_with_factors(adam, *arguments):
        start(adam, *arguments)
        adam.factors = torch.ones_like(adam.weights)
        parts = adam.factors.split([parameter.numel() for parameter in adam.parameters])
        factors.update(zip(adam.parameters, parts, strict=True))

    def wrong_step(adam, gradient, *arguments):
        is_recorded = isinstance(current_dispatch_mode(), Recorder)
        return step(adam, gradient * adam.factors if is_recorded else gradient, *arguments)

    monkeypatch.setattr(Adam, "__init__", start_with_factors)
    monkeypatch.setattr(Adam, "step", wrong_step)
    return factors


@pytest.mark.parametrize(("name", "device"), [(name, "cpu") for name in ALGORITHMS] + ON_THE_GPU)
def test_a_wrong_gradient_of_any_parameter_is_caught(
    build, factors, monkeypatch, request, name, device
):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(self_check, "TRIALS", 1)  # a fault costs all of them
    with simulated() if device == "cuda" else nullcontext():
        built = build(*CASES[name], f"device={device}", "device.precision=fp32", "eval.episodes=0")
        names = {x: key for key, x in built.trainer.algorithm.model.named_parameters()}
        step = next(p.function for p in built.compiler.programs if "learn" in p.name)
        recording = record(step)
        if device == "cuda":
            code = GraphedFunction(recording, fuse=False)
        else:  # the check is the same for any code, and native code takes a second to build
            code = build_native(recording) if name in ("ppo", "ddpg") else playback(recording)
        assert self_check.compare(step, code, recording) is not CheckResult.FAILED
        written, missed = set(map(storage_id, recording.written)), []
        factors = {x: factor for x, factor in factors.items() if storage_id(x) in written}
        assert factors.keys() >= {x for x in names if x.requires_grad}
        for (parameter, factor), wrong in zip(factors.items(), itertools.cycle([0.0, -1.0, 1.05])):
            factor.fill_(wrong)
            if self_check.compare(step, code, recording) is not CheckResult.FAILED:
                missed.append(names.get(parameter))
            factor.fill_(1.0)
    assert len(factors) >= 6
    # Imitation fits that without a gradient.
    assert missed == ["actor.head.log_std"] * (name in ("bc", "distill"))


class WrongWhenRecorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient if isinstance(current_dispatch_mode(), Recorder) else gradient


@pytest.mark.parametrize("words", [[], ["algo.target_kl=0.01"]], ids=["at once", "behind a gate"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_run_with_a_wrong_actor_gradient_learns_as_eagerly(build, words, device):
    """Made-up log-probabilities trip the KL limit, so there only the first real call can tell."""
    reasons, weights = [], []
    with simulated() if device == "cuda" else nullcontext():
        for compiles in (True, False):
            built = build(*CASES["ppo"], f"device={device}", *words)
            model = built.trainer.algorithm.model
            model.actor.body.register_forward_hook(lambda *x: WrongWhenRecorded.apply(x[-1]))
            try:
                compiles and built.compiler.compile(on_fallback=reasons.append)
            except CannotCompile as error:
                reasons.append(str(error))
            train_rounds(built.trainer, 1)
            weights.append({key: x.cpu() for key, x in model.state_dict().items()})
    assert reasons == ["PPO.learn_from_minibatch differed from eager torch when it was compiled"]
    assert_close(*weights)


def test_batch_norm_on_the_equal_rows_of_an_empty_replay_is_no_fault(build):
    built = build(
        *("algo=flash_sac", "env=Pendulum-v1", "algo.batch_size=256", "algo.warmup_steps=16"),
        *("network.hidden=[32]", "network.critic_hidden=[64]", "algo.buffer_size=1_000_000"),
    )
    built.compiler.programs[:] = [x for x in built.compiler.programs if "learn" in x.name][:1]
    built.compiler.compile(on_fallback=pytest.fail)
    (learn,) = built.compiler.programs
    assert learn.owes_a_check
    train_rounds(built.trainer, 3)
    assert not learn.owes_a_check


def test_a_large_function_is_checked():
    x, compiler = torch.ones(1), Compiler()

    def step():
        wrong = isinstance(current_dispatch_mode(), Recorder)
        x.add_(x.expand(9 * 2**20).contiguous().flip(0)[:1] + wrong)  # 72 MB of temporaries

    compiler.add(step)
    with pytest.raises(CannotCompile, match="differed from eager"):
        compiler.compile()


def test_a_function_that_refuses_made_up_inputs_is_checked_at_its_first_call():
    index, table, out = torch.full((1,), 1), torch.arange(2.0), torch.ones(1)
    compiler, reasons, blank = Compiler(), [], torch.zeros(1)

    def step():
        wrong = isinstance(current_dispatch_mode(), Recorder)
        out.copy_(table[index + (blank > 0)] + wrong)

    program = compiler.add(step)
    compiler.compile(on_fallback=reasons.append)
    assert list(compiler.checks.values()) == ["left for its first call"]
    program()
    assert (out.item(), len(reasons), list(compiler.checks.values())) == (1, 1, ["failed"])
