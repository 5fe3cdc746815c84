"""The adapters that need no package: rsl_rl's protocol, and Isaac Lab on a mock."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from rltrain.envs.simulators import isaac_lab, preset_names
from rltrain.envs.simulators.interface import configure
from rltrain.errors import BadInput
from tests.helpers import BRIEF, column, compose, info, small

HERE = Path(__file__).parent
VEC_ENV = f"env={HERE / 'toys.py'}:LikeRslRl"


@pytest.fixture
def isaac(monkeypatch):
    monkeypatch.syspath_prepend(HERE / "isaac")
    yield
    isaac_lab._launch.cache_clear()
    for name in [name for name in sys.modules if name.startswith("isaaclab")]:
        del sys.modules[name]
    for name in [name for name in gym.registry if name.startswith("Isaac-")]:
        del gym.registry[name]


def last_ages(rollout):
    return set(rollout.next_obs["policy"][rollout.truncated].flatten().tolist())


@pytest.mark.parametrize(("version", "last_age"), [(1, 3), (2, 3), (5, 3), (6, 4)])
def test_each_version_of_rsl_rls_protocol_starts_whole_episodes(build, version, last_age):
    collector = build(VEC_ENV, f"env.kwargs.version={version}").trainer.collector
    rollout = collector.collect()
    assert [(x["length"], x["return"]) for x in rollout.episodes[:2]] == [(4, 1 + 2 + 3 + 4)] * 2
    assert last_ages(rollout) == {last_age}
    assert not rollout.terminated.any()
    assert rollout.totals["env/one"] == (16, 16)
    parts = collector.envs.observations.parts
    assert [key for key in parts if parts[key].privileged] == ["critic"] * (version > 1)


def test_a_vec_env_that_cannot_start_anew_is_refused(cli):
    assert "reset()" in cli(*small(VEC_ENV), "env.kwargs.keeps_time=false", expect=2).err


def test_evaluations_leave_the_training_simulators_random_numbers_alone(cli):
    for every in (0, 32):
        cli(*small(VEC_ENV), *BRIEF, f"eval.every={every}", f"dir={every}")
    losses = [column(f"{every}/metrics.csv", "train/value_loss") for every in (0, 32)]
    assert losses[0] == losses[1]


@pytest.mark.parametrize(("task", "last_age"), [("Old", 3), ("New", 4)])
def test_isaac_lab_gives_its_last_observation_where_it_can(isaac, build, task, last_age):
    collector = build(f"env=isaaclab_tasks:Isaac-{task}-v0").trainer.collector
    assert last_ages(collector.collect()) == {last_age}


def test_a_finite_horizon_ends_in_a_termination(isaac, build):
    words = "env=isaaclab_tasks:Isaac-Old-v0", "env.kwargs.is_finite_horizon=true"
    rollout = build(*words, "env.kwargs.rewards.alive.weight=2.0").trainer.collector.collect()
    assert (rollout.terminated.sum(), rollout.truncated.sum(), rollout.reward[0, 0]) == (8, 0, 2)


def test_one_simulator_keeps_its_curriculum_through_evaluations_and_a_resume(isaac, cli):
    words = *small("env=isaaclab_tasks:Isaac-Old-v0"), *BRIEF, "eval.every=32", "dir=run"
    assert "takes turns" in cli(*words).err
    assert "curriculum" in cli("resume", "run", "steps=160").err
    assert not info("run")["resumes"][0]["exact"]
    assert column("run/episodes.csv", "return")[::2] == [16 * n + 10 for n in range(20)]
    levels = column("run/metrics.csv", "env/Curriculum/terrain_levels")
    assert torch.tensor(levels).diff().tolist() == [4] * 4  # a round has four episodes


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("env=isaaclab_tasks:Isaac-Olt-v0", "Did you mean Isaac-Old-v0?"),
        ("env.kwargs.rewards.alife.weight=2", "no env.kwargs.rewards.alife. Did you mean alive?"),
        ("env.kwargs.rewards.alive=2", "is a section"),
        ("env.max_episode_steps=5", "its own time limit"),
    ],
)
def test_a_slip_is_refused_with_advice(isaac, cli, word, advice):
    env = [] if word.startswith("env=") else ["env=isaaclab_tasks:Isaac-Old-v0"]
    assert advice in cli(*small(*env, word), expect=2).err


def test_a_missing_simulator_names_its_extra(cli):
    assert '".[isaaclab]"' in cli(*small("env=isaaclab_tasks:Isaac-Cartpole-v0"), expect=2).err


def test_kwargs_reach_objects_dicts_and_lists():
    @dataclass
    class Config:
        span: tuple = (0, 1)
        terms: dict = field(default_factory=lambda: {"a": {"stages": [{"at": 1}]}, "b": 2})

    configure(config := Config(), {"span": [2, 3], "terms": {"a": {"stages": {0: {"at": 5}}}}})
    assert config == Config((2, 3), {"a": {"stages": [{"at": 5}]}, "b": 2})
    with pytest.raises(BadInput, match=r"env\.kwargs\.terms\.c"):
        configure(config, {"terms": {"c": 1}})


@pytest.mark.parametrize(
    ("words", "on_a_cpu", "on_a_gpu"),
    [
        ("ppo mjlab:Mjlab-Velocity-Flat-Unitree-Go1", "mjlab", "mjlab-gpu"),
        ("ppo mjlab:Mjlab-Cartpole-Balance", "mjlab-cartpole", "mjlab-cartpole-gpu"),
        ("ppo gymnax:Breakout-MinAtar", "gymnax-minatar", "gymnax-minatar"),
        ("ppo gymnax:CartPole-v1", "gymnax", "gymnax"),
        ("fast_td3 mujoco_playground:Go1Getup", "mujoco_playground", "mujoco_playground-gpu"),
    ],
)
def test_the_preset_follows_the_task_and_the_device(monkeypatch, words, on_a_cpu, on_a_gpu):
    algo, env = words.split()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert compose(f"algo={algo}", f"env={env}", "device=cpu").run.preset == f"{algo}/{on_a_cpu}"
    assert compose(f"algo={algo}", f"env={env}").run.preset == f"{algo}/{on_a_gpu}"
    assert not preset_names("my_package:Cartpole", lambda: True)


def test_an_evaluation_on_the_training_envs_is_spread_over_their_terrains(isaac, cli):
    rewards = "env.kwargs.rewards.alive.weight=0.0", "env.kwargs.rewards.terrain.weight=1.0"
    words = *small("env=isaaclab_tasks:Isaac-Old-v0", *rewards), "env.num_envs=8", "steps=128"
    cli(*words, "eval.every=0", "eval.final_episodes=2", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] == 4 * (0 + 4) / 2


def test_a_vec_envs_own_state_is_its_curriculum(cli):
    cli(*small(f"env={HERE / 'toys.py'}:WithLevel"), *BRIEF, "dir=run")
    assert "own" in cli("resume", "run", "steps=160").err
    assert (torch.tensor(column("run/metrics.csv", "env/level")).diff() > 0).all()


def test_a_recording_has_every_group_and_no_invented_last_step(cli):
    minari = pytest.importorskip("minari")
    cli("record", "random", VEC_ENV, "env.kwargs.version=5", "episodes=1", "out=steps")
    (episode,) = minari.MinariDataset("steps/data")
    assert episode.observations["policy"].flatten().tolist() == [0, 1, 2, 3]
    assert episode.observations["critic"].shape == (4, 2)
    assert episode.truncations.tolist() == [False, False, True]
