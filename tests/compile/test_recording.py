"""What a CUDA graph or native code needs of a step, checked without either."""

import contextlib
import functools
import itertools

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close

from rltrain.compile.python_replay import PythonReplay
from rltrain.compile.recording import on_host, record
from rltrain.compile.trace import Untraceable
from rltrain.runtime import devices
from tests.compile.native_helpers import playback
from tests.datasets.envs import recorded
from tests.helpers import HISTORY, OFFLINE, ROOT, mixed, set_env, toy, train_rounds
from tests.simulated_gpu.cases import TEACHER

ON_A_BOX = ["env.tasks=[Pendulum-v1,Pendulum-v1]", "algo.normalize_obs=true", "algo.n_step=3"]
VARIANTS = [
    ["algo=drq", set_env("Dot"), "network.cnn_layers=[[2,3,4]]"],
    ["algo=ppo", toy("Signpost"), "algo.target_kl=0.01", "algo.kl_stops_critic=true"],
    ["algo=ppo", toy("Reach"), "algo.squash=true", "network.shared=true"],
    ["algo=ppo", *ON_A_BOX[:2]],
    ["algo=ppo", *mixed("image grid", "multi"), "network=lstm", "algo.cost_limit=1", *HISTORY],
    ["algo=ppo", *mixed("vector", "box"), "network=gru", "network.memory_layers=2", *HISTORY],
    ["algo=dqn", *mixed("image bits", "discrete"), "env.frame_stack=3"],
    ["algo=td3", *ON_A_BOX, "algo.critic.target_reduction=subset_min", "algo.critic.count=3"],
    ["algo=ddpg", "env=Pendulum-v1", "algo.critic.loss=huber"],
    ["algo=sac", toy("Secret"), "env.privileged=[answer]", "algo.critic.sharing=trunk"],
    ["algo=fast_td3", "env=Pendulum-v1", "algo.critic.sharing=first_layer"],
    ["algo=fast_sac", *ON_A_BOX],
    ["algo=dqn", toy("Signpost"), "algo.n_step=2"],
    [
        "algo=bc",
        "env=CartPole-v1",
        recorded("CartPole-v1"),
        "network=lstm",
        "algo.context_length=2",
    ],
    ["algo=tqc", "env=Pendulum-v1", "algo.critic.quantiles=5"],
    ["algo=rainbow", "env=CartPole-v1"],
    ["algo=distill", "env=PendulumNoVel-v1", f"teacher={TEACHER}", "network=gru"],
    ["algo=flash_sac", "env=Pendulum-v1", "network.hidden=[4]"],
    ["algo=iql", "env=Pendulum-v1", recorded("Pendulum-v1")],
    ["algo=td3_bc", "env=Pendulum-v1", recorded("Pendulum-v1"), "algo.n_step=2"],
]
calls = itertools.count()


def swallowing(x, index):
    with contextlib.suppress(Exception):
        x.sum().item()


class ThroughNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(2 * gradient.contiguous().numpy())


@torch.enable_grad()
def through_numpy(x, index):
    torch.autograd.grad(ThroughNumPy.apply(x.requires_grad_()).sum(), x)


FAULTS = {
    "item": (lambda x, i: x.sum().item(), "back to Python"),
    "if": (lambda x, i: bool(x.sum() > 0), "back to Python"),
    "tolist": (lambda x, i: x.tolist(), "back to Python"),
    "numpy": (lambda x, i: x.numpy(), "back to Python"),
    "validation": (lambda x, i: torch.distributions.Normal(x, x.exp()), "back to Python"),
    "mask": (lambda x, i: x[x > 0], "shape depends on data"),
    "bincount": (lambda x, i: i.bincount(), "shape depends on data"),
    "a caught refusal": (swallowing, "back to Python"),
    "numpy in a backward pass": (through_numpy, "back to Python"),
    "a tensor of tensors": (lambda x, i: torch.tensor([x.sum(), x.mean()]), "torch.stack"),
    "an index of tensors": (lambda x, i: x[:, [i[0], i[1]]], "torch.stack"),
    "an address": (lambda x, i: x.data_ptr(), "outside torch"),
    "one_hot without a size": (lambda x, i: nn.functional.one_hot(i), "back to Python"),
    "sparse": (lambda x, i: x.to_sparse(), "sparse"),
    "an error": (lambda x, i: x[10**6], "IndexError"),
    "sample": (
        lambda x, i: torch.distributions.Normal(x, x.exp(), validate_args=False).sample(),
        "random",
    ),
    "generator": (lambda x, i: torch.rand(3, generator=torch.Generator()), "random"),
    "python counter": (lambda x, i: x * next(calls), "iterator calls"),
}


@pytest.fixture
def build_on_meta(build, monkeypatch):
    """On the meta device there is no value to read, and a host tensor stands out."""
    monkeypatch.setattr(devices, "checked_device", lambda key, name: torch.device("meta"))
    return build


def test_the_variants_cover_every_algorithm():
    shipped = {f"algo={path.stem}" for path in (ROOT / "configs" / "algo").glob("*.yaml")}
    assert {variant[0] for variant in VARIANTS} == shipped


# Data cannot be read back from the meta device, so the simulated GPU tests the offline learners.
@pytest.mark.parametrize("variant", [words for words in VARIANTS if words[0] not in OFFLINE])
def test_every_step_stays_on_its_device(build_on_meta, variant):
    programs = build_on_meta(*variant).compiler.programs
    assert len(programs) >= 2
    for program in programs:
        recording = record(program.function)
        assert {tensor.device.type for tensor in recording.live} == {"meta"}
        assert "'cpu'" not in "".join(each.source for each in PythonReplay(recording).segments)


def test_a_planted_host_tensor_is_refused(build_on_meta):
    built, host = build_on_meta("env=CartPole-v1"), torch.ones(16)
    body = built.trainer.algorithm.model.actor.body
    body.register_forward_hook(lambda module, inputs, output: output * host.to(output.device))
    for program in built.compiler.programs:
        with pytest.raises(Untraceable, match="different devices"):
            record(program.function)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_refused(build, name):
    fault, cause = FAULTS[name]
    built, index = build("env=CartPole-v1"), torch.tensor([0, 1])

    def hook(module, inputs, output):
        fault(output.detach().clone(), index)

    built.trainer.algorithm.model.actor.body.register_forward_hook(hook)
    for program in built.compiler.programs:
        with pytest.raises(Untraceable, match=rf"{cause}.*\(test_recording.py:\d+\)"):
            record(program.function)


def test_rebinding_a_tensor_is_refused():
    state = {"total": torch.zeros(2)}
    with pytest.raises(Untraceable, match="changes state"):
        record(lambda: state.update(total=state["total"] + 1))


@pytest.mark.parametrize("variant", [*VARIANTS, ["env=CartPole-v1", "device.precision=bf16"]])
def test_a_replay_trains_exactly_like_the_step(build, variant):
    eager, replayed = build(*variant), build(*variant)
    for program in replayed.compiler.programs:
        program.code = playback(record(program.function))
    for built in (eager, replayed):
        train_rounds(built.trainer, 2)
    states = (built.trainer.algorithm.model.state_dict() for built in (eager, replayed))
    assert_close(*states, rtol=0, atol=0)


@pytest.mark.slow
def test_torch_compile_takes_a_replay_as_one_graph(build):
    """The front half of the path for long GPU runs."""
    eager, traced = build(*VARIANTS[1]), build(*VARIANTS[1])
    recording = record(traced.compiler.programs[0].function)
    fused = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
    traced.compiler.programs[0].code = playback(recording, fused)
    for built in (eager, traced):
        train_rounds(built.trainer, 2)
    assert_close(*(built.trainer.algorithm.model.state_dict() for built in (eager, traced)))


def test_buffers_stay_live_and_recording_leaves_them_alone():
    norm, inputs = nn.BatchNorm1d(2), torch.tensor([[1.0, 2.0], [3.0, 6.0]])
    with torch.no_grad():
        recording = record(lambda: norm(inputs))
    assert norm.running_mean.tolist() == [0, 0]
    assert norm.num_batches_tracked == 0
    inputs *= 10
    playback(recording)()
    assert norm.running_mean.tolist() == pytest.approx([2, 4])


def test_recording_frees_what_the_step_has_finished_with():
    """Else a CNN's update would need far more memory to record than to run."""
    total = torch.zeros(())

    def step():
        large = total.expand(1000) + 1
        storage = StorageWeakRef(large.untyped_storage())
        total.add_(large.sum())
        del large
        assert storage.expired()

    playback(record(step))()
    assert total == 1000


@pytest.mark.parametrize("cut", [False, True])
def test_a_view_that_is_reshaped_in_place_leaves_its_twin_alone(cut):
    grid, out = torch.arange(4.0).view(2, 2), torch.zeros(2, 2)

    def step():
        plain = grid * 1
        turned = plain.view(2, 2).t_()
        if cut:
            on_host(lambda tensor: None, out)
        out.copy_(plain + 10 * turned)

    playback(record(step))()
    assert out.tolist() == [[0, 21], [12, 33]]
