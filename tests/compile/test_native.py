"""Real builds with the C++ compiler. Each takes about half a minute."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from rltrain.compile import native_cache
from rltrain.compile.native import native_steps
from rltrain.compile.native_cache import CacheEntry, cache_key
from rltrain.compile.recording import record
from rltrain.networks.encoders import Flatten
from rltrain.training.config import leaves
from tests.helpers import HISTORY, QUICK, info, mixed, start, toy, train_rounds, wait_until

BUSY = ("algo.entropy_weight=0.01", "algo.batch_size=12", "algo.optimizer.weight_decay=0.1")
DISCRETE = (toy("Signpost"), *BUSY, "algo.kl_stops_critic=true")
CONTINUOUS = (toy("Reach"), *BUSY, "algo.squash=true", "network.shared=true")


OFF_POLICY = (
    "env=Pendulum-v1",
    "algo.n_step=3",
    "algo.optimizer.epsilon=1e-4",
    "algo.buffer_size=20",
)


def tensors_in(state):
    return {name: value for name, value in leaves(state) if isinstance(value, torch.Tensor)}


def keys(built):
    return [cache_key(*record(program.step).sources()) for program in built.compiler.programs]


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(DISCRETE, marks=pytest.mark.slow),
        pytest.param((*DISCRETE, "algo.target_kl=1e-4", "algo.lr=0.003"), marks=pytest.mark.slow),
        CONTINUOUS,
        pytest.param(
            (*CONTINUOUS, "device.training=cpu:0", "algo.lr={start:0.003,end:0}", "steps=128"),
            marks=pytest.mark.slow,
        ),
        pytest.param(("algo=fast_td3", *OFF_POLICY), marks=pytest.mark.slow),
        ("algo=sac", *OFF_POLICY, "algo.critic.target_reduction=subset_min", "algo.critic.count=4"),
        pytest.param(("env=CartPole-v1", "network=lstm", *HISTORY), marks=pytest.mark.slow),
        pytest.param(
            (*mixed("image grid", "multi"), "network=gru", "algo.cost_limit=1"),
            marks=pytest.mark.slow,
        ),
        pytest.param(("algo=td3", *OFF_POLICY), marks=pytest.mark.slow),
        pytest.param(("algo=fast_sac", *OFF_POLICY), marks=pytest.mark.slow),
        pytest.param(("algo=dqn", *OFF_POLICY, "env=CartPole-v1"), marks=pytest.mark.slow),
    ],
)
def test_compiled_equals_eager_within_rounding(build, words):
    eager, compiled = build(*words), build(*words)
    compiled.compiler.compile()
    assert all(program.code != program.step for program in compiled.compiler.programs)
    states, metrics = [], []
    for built in (eager, compiled):
        train_rounds(built.trainer, 4)
        metrics.append(built.trainer.algorithm.take_metrics())
        states.append(tensors_in(built.trainer.algorithm.state.state_dict()))
    assert_close(*states, rtol=1e-3, atol=2e-5)
    assert metrics[1] == pytest.approx(metrics[0], rel=1e-3, abs=1e-5)


def test_compiled_ratio_is_one_without_learning(build):
    built = build(*CONTINUOUS, "algo.lr=0", "algo.clip_range=1e-4")
    built.compiler.compile()
    train_rounds(built.trainer, 3)
    assert built.trainer.algorithm.take_metrics()["clip_fraction"] == 0


def test_compiled_code_refuses_a_non_finite_gradient(build):
    built = build(*CONTINUOUS)
    built.compiler.compile()
    ppo = built.trainer.algorithm
    ppo.prepare(built.trainer.collector.collect()[0])
    ppo.returns.fill_(torch.nan)
    before = ppo.actor_optimizer.weights.clone(), ppo.critic_optimizer.weights.clone()
    ppo.run_epochs()
    assert_close(
        (ppo.actor_optimizer.weights, ppo.critic_optimizer.weights), before, rtol=0, atol=0
    )


def test_the_key_ignores_what_a_sweep_varies(build):
    varied = (
        "seed=5 steps=777 algo.lr={start:0.1,end:0} algo.critic_lr=0.2 algo.gamma=0.5 "
        "algo.clip_range=0.3 algo.entropy_weight=0.1 algo.value_weight=2 algo.target_kl=0.1 "
        "algo.epochs=3 algo.optimizer.epsilon=0.1 algo.optimizer.max_grad_norm=null "
        "algo.obs_normalizer.clip=3 algo.initial_log_std=-1 device.threads=2"
    )
    assert keys(build("env=Pendulum-v1")) == keys(build("env=Pendulum-v1", *varied.split()))


@pytest.mark.parametrize(
    "change",
    ["network.hidden=[17]", "network.activation=relu", "device.precision=bf16", "env.num_envs=3"],
)
def test_the_key_follows_shapes_structure_and_precision(build, change):
    assert not set(keys(build("env=CartPole-v1"))) & set(keys(build("env=CartPole-v1", change)))


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (Flatten, "forward", lambda self, values: 2 * values),
        (torch, "__version__", "9.9"),
        (native_cache, "_cpu_features", lambda: "another CPU"),
    ],
)
def test_the_key_follows_code_versions_and_the_cpu(build, monkeypatch, owner, name, value):
    before = keys(build("env=CartPole-v1"))
    monkeypatch.setattr(owner, name, value)
    assert not set(before) & set(keys(build("env=CartPole-v1")))


JOB = """
import contextlib, torch
from rltrain.compile.compiler import Compiler
total, compiler = torch.ones(5), Compiler()
double = compiler.add(lambda: total.mul_(2))
compiler.compile(while_building=contextlib.nullcontext)
double()
print(total.sum().item())
"""


def test_concurrent_jobs_replace_a_damaged_entry_with_one_build(tmp_path, monkeypatch):
    total = torch.ones(5)
    recording = record(lambda: total.mul_(2))
    entry = CacheEntry(cache_key(*recording.sources()))
    (tmp_path / "junk").write_bytes(b"a library")
    entry.store(tmp_path / "junk").write_bytes(b"a librarx")
    (entry.folder / "partial").write_bytes(b"half-writ")
    assert entry.find() is None

    counting = tmp_path / "cxx"
    counting.write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\nexec g++ "$@"\n')
    counting.chmod(0o755)
    monkeypatch.setenv("CXX", str(counting))
    (tmp_path / "temp with spaces").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp with spaces"))
    jobs = [subprocess.Popen([sys.executable, "-c", JOB], stdout=subprocess.PIPE) for _ in range(2)]
    assert [job.communicate(timeout=400)[0] for job in jobs] == [b"10.0\n"] * 2
    calls = (tmp_path / "calls").read_text().splitlines()
    assert sum(".wrapper.cpp " in call for call in calls) == 1

    (double,) = native_steps([recording], while_building=pytest.fail)
    double()
    assert total.tolist() == [2] * 5
    recording.segments[0].turns[0][0] = torch.ones(4)
    with pytest.raises(RuntimeError):  # instead of silent garbage
        native_steps([recording], nullcontext)[0]()


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_no_builder_outlives_its_run(how):
    process = start("env=CartPole-v1", *QUICK, "device.compile=true", "network.hidden=[3]")
    wait_until(lambda: len(psutil.Process(process.pid).children()) == 2, process)
    builders = psutil.Process(process.pid).children()
    folders = [Path(builder.cmdline()[-1]) for builder in builders]
    getattr(process, how)()
    process.communicate()
    _, left = psutil.wait_procs(builders, timeout=15)
    assert all(builder.status() == psutil.STATUS_ZOMBIE for builder in left)
    assert not any(folder.exists() for folder in folders)
    assert how == "kill" or (process.returncode, Path("runs").exists()) == (143, False)


@pytest.fixture(params=["no compiler", "cannot be traced", "cannot use the cache", "build failed"])
def obstacle(request, monkeypatch, tmp_path):
    if request.param == "no compiler":
        monkeypatch.setenv("CXX", "no-such-compiler")
        return "no C++ compiler"
    if request.param == "cannot be traced":
        monkeypatch.setattr(Flatten, "forward", lambda self, x: x if x.sum() > 0 else -x)
    elif request.param == "cannot use the cache":
        (tmp_path / "a file").touch()
        monkeypatch.setenv("RLTRAIN_CACHE", str(tmp_path / "a file"))
    else:
        monkeypatch.setattr(sys, "executable", "false")
    return request.param


def test_auto_says_why_it_trains_eagerly(cli, obstacle):
    words = "steps=10000", "algo.rollout_steps=1000", "algo.batch_size=1000", "dir=run"
    result = cli("env=CartPole-v1", *QUICK, *words)
    (notice,) = (line for line in result.err.splitlines() if "eagerly" in line)
    assert obstacle in notice
    assert info("run")["resolved"]["compile"] is False


def test_true_is_an_error_where_it_cannot_compile(cli, obstacle):
    result = cli("env=CartPole-v1", *QUICK, "device.compile=true", expect=2)
    assert obstacle in result.err.splitlines()[-1]
    assert not Path("runs").exists()
