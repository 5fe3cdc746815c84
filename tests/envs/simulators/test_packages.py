"""The real simulators. `.ci/run` installs them in a venv of their own."""

import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.envs.shipped import choose_headless_opengl
from tests.helpers import BRIEF, column, finish, info, rows, small, start, wait_until, weights
from tests.training.test_exact_resume import assert_exact, results, resumed_and_unbroken

PLAYGROUND = "env=mujoco_playground:CartpoleBalance", "env.kwargs.episode_length=5"
MJLAB = "env=mjlab:Mjlab-Cartpole-Balance", "env.kwargs.episode_length_s=0.25"  # five steps
TWO = "eval.env.num_envs=2"  # as many as in training, so that JAX compiles once
FACTORIES = """
def for_rsl_rl(num_envs, device):
    from mjlab.rl import RslRlVecEnvWrapper

    return RslRlVecEnvWrapper(bare_mjlab(num_envs, device))

def bare_mjlab(num_envs, device):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg("Mjlab-Cartpole-Balance")
    config.scene.num_envs, config.episode_length_s = num_envs, 0.25
    return ManagerBasedRlEnv(config, device)

def bare_gymnax(num_envs):
    import gymnax

    return gymnax.make("CartPole-v1")
"""


@pytest.fixture(autouse=True)
def _surroundings(tmp_path_factory, monkeypatch):
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR", tmp_path_factory.getbasetemp() / "jax")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache))
    pytest.importorskip("jax").config.update("jax_compilation_cache_dir", str(cache))
    choose_headless_opengl()  # before a test imports MuJoCo
    Path("factories.py").write_text(FACTORIES)


def jumps(rollout, key):
    """How far each time-out's last observation, and the next first one, are from the one before."""
    before, cut = rollout.obs[key][:-1], rollout.truncated[:-1]
    return [(x - before)[cut].abs() for x in (rollout.next_obs[key][:-1], rollout.obs[key][1:])]


@pytest.mark.parametrize("env", ["gymnax:CartPole-v1", "./factories.py:bare_gymnax"])
def test_gymnax_takes_the_steps_of_gymnasium_and_never_repeats_a_start(build, env):
    pytest.importorskip("gymnax")
    rollout = build(f"env={env}", "algo.rollout_steps=200").trainer.collector.collect()
    oracle = gym.make("CartPole-v1").unwrapped
    for t in range(200):
        oracle.state, oracle.steps_beyond_terminated = rollout.obs["obs"][t, 0].numpy(), None
        obs, _, terminated, *_ = oracle.step(rollout.sample[t, 0].item())
        np.testing.assert_allclose(rollout.next_obs["obs"][t, 0], obs, atol=1e-5)
        assert rollout.terminated[t, 0] == terminated
    starts = rollout.obs["obs"][rollout.episode_start]
    assert len(starts.unique(dim=0)) == len(starts) > 10


def test_gymnax_takes_parameters_and_resumes_exactly(cli):
    pytest.importorskip("gymnax")
    words = "algo=sac", "env=gymnax:Pendulum-v1", "env.kwargs.max_steps_in_episode=7"
    resumed_and_unbroken(cli, *words, "env.stagger=true", TWO)
    assert_exact()
    assert set(column("resumed/episodes.csv", "length")) == {7}
    assert "max_speed?" in cli(*words, "env.kwargs.max_sped=1", expect=2).err


def test_playground_gives_the_true_last_observation(build):
    pytest.importorskip("mujoco_playground")
    rollout = build(*PLAYGROUND).trainer.collector.collect()
    assert rollout.truncated[:, 0].nonzero().flatten().tolist() == [4, 9, 14]
    to_the_last, to_the_next_first = jumps(rollout, "obs")
    assert to_the_last[:, 0].max() < 0.01 < to_the_next_first[:, 0].max()  # the cart's place
    assert "env/reward/upright" in rollout.totals


def test_a_killed_playground_run_resumes_bit_for_bit(cli):
    pytest.importorskip("mujoco_playground")
    words = *small(*PLAYGROUND, TWO), *BRIEF, "env.stagger=true", "eval.every=320", "steps=3200"
    words = *words, "checkpoint.every=96"
    cli(*words, "dir=unbroken")
    process = start(*words, "dir=killed", fresh=True)
    wait_until(lambda: len(list(Path("killed/checkpoints").glob("*.pt"))) > 1, process)
    process.kill()
    finish(process)
    cli("resume", "killed")
    assert 0 < info("killed")["resumes"][0]["step"] < 3200
    assert_close(weights("killed"), weights("unbroken"), rtol=0, atol=0)
    assert results("killed") == results("unbroken")


def test_brax_ends_an_episode_when_the_pole_falls(build):
    pytest.importorskip("brax")
    words = "env=brax:inverted_pendulum", "env.kwargs.backend=spring", "algo.rollout_steps=64"
    rollout = build(*words).trainer.collector.collect()
    assert rollout.terminated.any()
    assert torch.equal(rollout.terminated, rollout.next_obs["obs"][..., 1].abs() > 0.2)


@pytest.mark.parametrize(
    ("words", "is_true"),
    [
        (MJLAB, True),
        (["env=./factories.py:bare_mjlab"], True),
        (["env=./factories.py:for_rsl_rl"], False),
    ],
)
def test_mjlab_gives_the_true_last_observation_unless_it_is_in_rsl_rls_wrapper(
    build, words, is_true
):
    pytest.importorskip("mjlab")
    collector = build(*words, "algo.initial_log_std=-9").trainer.collector
    rollout = collector.collect()
    to_the_last, to_the_next_first = jumps(rollout, "critic")
    assert to_the_last[:, 0].max() < 0.01 < to_the_next_first[:, 0].max()
    assert (to_the_last.max() > 0) == is_true
    assert [episode["length"] for episode in rollout.episodes] == [5] * 6
    assert rollout.totals["env/Episode_Termination/time_out"] == (6, 3)
    assert collector.envs.observations.parts["critic"].privileged


def test_go1_stops_resumes_and_exports_without_its_privileged_inputs(cli):
    pytest.importorskip("mjlab")
    onnxruntime = pytest.importorskip("onnxruntime")
    words = "env=mjlab:Mjlab-Velocity-Flat-Unitree-Go1", "env.num_envs=2", "algo.batch_size=12"
    cli(*words, "algo.rollout_steps=24", "steps=96", "eval.episodes=0", "dir=run")
    assert "curriculum" in cli("resume", "run", "steps=192").err
    state = torch.load(max(Path("run/checkpoints").iterdir()))["state"]["collector"]["envs"]
    assert dict(dict(state["items"])["env"]["items"])["common_step_counter"] == 96
    assert any(name.startswith("env/Metrics/") for name in rows("run/metrics.csv")[0])
    scores = json.loads(cli("eval", "run", "episodes=1", "length_cap=3", "--json").out)
    assert scores["length_mean"] == 3
    cli("export", "run", "format=onnx", "out=go1.onnx")
    assert [x.name for x in onnxruntime.InferenceSession("go1.onnx").get_inputs()] == ["obs.actor"]


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("gymnax", ["env=gymnax:Breakout-MinAtar", "env.kwargs.max_steps_in_episode=9"]),
        ("mujoco_playground", PLAYGROUND),
        ("mjlab", MJLAB),
    ],
)
def test_check_finds_no_fault(cli, monkeypatch, package, words):
    pytest.importorskip(package)
    monkeypatch.setattr("rltrain.reports.env_check._STEPS", 20)
    assert "Found no fault" in cli("check", *words).out


@pytest.mark.parametrize(
    ("package", "words"), [("mujoco_playground", PLAYGROUND), ("mjlab", MJLAB)]
)
def test_a_simulator_is_filmed(cli, package, words):
    pytest.importorskip(package)
    av = pytest.importorskip("av")
    if os.environ.get("MUJOCO_GL") == "disable":
        pytest.skip("needs EGL or OSMesa")
    cli(*small(*words, TWO), *BRIEF, "steps=32", "eval.video=true", "dir=run")
    (video,) = Path("run/videos").iterdir()
    with av.open(video) as container:
        assert next(container.decode(video=0)).to_ndarray(format="rgb24").std() > 10


def test_a_gymnax_wrapper_that_leaves_the_last_observation_behind_is_refused(cli, monkeypatch):
    kind = type(pytest.importorskip("gymnax").make("CartPole-v1")[0])
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda *x: (step(*x)[0] + 100, *step(*x)[1:]))
    assert "change the other too" in cli(*small("env=gymnax:CartPole-v1"), expect=2).err
