from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from rltrain.collecting import stepped
from rltrain.envs import making
from rltrain.envs.torch_cartpole import TorchCartPole
from rltrain.envs.torch_pendulum import TorchPendulum
from rltrain.runtime import devices
from rltrain.runtime.draws import Draws
from tests.helpers import BRIEF, ROOT, column, rows, small, toy, train_rounds

BATCH = f"env={ROOT / 'tests' / 'tensor_envs.py'}:Batch"


def test_the_torch_pendulum_is_gymnasiums():
    ours, theirs = TorchPendulum(2, "cpu", episode_steps=60), gym.make("Pendulum-v1").unwrapped
    ours.reset(seed=0)
    for step, actions in enumerate(torch.linspace(-3, 3, 120).view(60, 2, 1)):
        theirs.state = np.array([ours.angle[1], ours.speed[1]], float)
        obs, reward, _, truncated, info = ours.step(actions)
        expected_obs, expected_reward, *_ = theirs.step(actions[1].numpy())
        np.testing.assert_allclose(info["final_obs"][1], expected_obs, atol=1e-5)
        assert reward[1].item() == pytest.approx(expected_reward, rel=1e-4)
        assert truncated[1] == (step == 59) != torch.equal(obs, info["final_obs"])


def test_the_torch_cartpole_is_gymnasiums():
    ours, theirs = TorchCartPole(2, "cpu", episode_steps=25), gym.make("CartPole-v1").unwrapped
    obs, ends = ours.reset(seed=0)[0], set()
    for actions in torch.randint(2, (400, 2), generator=torch.Generator().manual_seed(0)):
        theirs.state, theirs.steps_beyond_terminated = obs[1].double().numpy(), None
        age = ours.age[1].item()
        obs, reward, terminated, truncated, info = ours.step(actions)
        expected_obs, *expected = theirs.step(actions[1].item())[:3]
        np.testing.assert_allclose(info["final_obs"][1], expected_obs, atol=1e-5)
        assert [reward[1], terminated[1], truncated[1]] == [*expected, age == 24]
        if terminated[1] or truncated[1]:
            assert obs[1].abs().max() <= 0.05
            ends.add(terminated[1].item())
    assert ends == {True, False}
    ours.motion[:] = torch.tensor([[2.39, 1, 0, 0], [2.37, 1, 0, 0]])  # at the end of the track
    assert ours.step(actions)[2].tolist() == [True, False]


def test_a_numpy_vector_gives_the_rollout_of_single_envs(build):
    batched = build(toy("gymnasium_vector")).trainer.collector.collect()
    single = build(toy("Counter"), "env.max_episode_steps=3").trainer.collector.collect()
    assert batched.episodes == single.episodes
    columns = (vars(rollout) | {"episodes": None} for rollout in (batched, single))
    torch.testing.assert_close(*columns, rtol=0, atol=0)


def test_a_torch_vector_keeps_its_true_last_observations(build):
    rollout = build("env=TorchPendulum", "env.kwargs.episode_steps=3").trainer.collector.collect()
    continues = (rollout.next_obs["obs"][:-1] == rollout.obs["obs"][1:]).all(-1)
    assert torch.equal(continues, ~rollout.truncated[:-1])
    assert rollout.truncated.sum() == 10


@pytest.mark.parametrize(("env", "stays"), [("TorchPendulum", True), ("Pendulum-v1", False)])
def test_observations_and_actions_stay_on_their_device(build, monkeypatch, env, stays):
    """Nothing can be read back from the meta device. The checks of values are left out."""
    monkeypatch.setattr(devices, "checked_device", lambda key, name: torch.device("meta"))
    monkeypatch.setattr(stepped, "check_round", lambda *arguments: None)
    monkeypatch.setattr(making, "probe", lambda envs: None)
    monkeypatch.setattr(Draws, "redraw", lambda self: None)

    def step(self, actions):
        assert actions.device.type == "meta"
        ended = np.array([True, False])
        return self._observe(), np.ones(2), ~ended, ended, {"final_obs": self._observe()}

    monkeypatch.setattr(torch, "Generator", lambda device, real=torch.Generator: real())
    monkeypatch.setattr(TorchPendulum, "step", step)
    trainer = build("algo=fast_td3", f"env={env}", "eval.episodes=0").trainer
    with nullcontext() if stays else pytest.raises(NotImplementedError, match="meta"):
        train_rounds(trainer, 3)
    assert trainer.algorithm.experience.updates == 16 * stays


@pytest.mark.parametrize("quirk", ["masks", "lists"])
def test_infos_are_read_as_people_write_them(cli, quirk):
    cli(*small(BATCH, f"env.kwargs.quirk={quirk}", "env.log_keys=[score]"), *BRIEF, "dir=run")
    last = rows("run/metrics.csv")[-1]
    assert [float(last[f"episode/{name}"]) for name in ("return", "success", "score")] == [
        3,
        0.5,
        7,
    ]
    assert last.get("episode/cost") == ("2.0" if quirk == "lists" else None)


def test_a_final_obs_that_the_reset_overwrites_is_refused(cli):
    assert "copy the buffer" in cli(BATCH, "env.kwargs.quirk=aliased", expect=2).err


@pytest.mark.parametrize("name", ["ppo", "fast_sac"])
def test_a_batched_env_trains_evaluates_and_resumes(cli, name):
    words = *small(f"algo={name}", "env=TorchPendulum", "env.kwargs.episode_steps=6"), *BRIEF
    words += ("steps=32",)
    cli(*words, "dir=run")
    cli(*words, "dir=again")
    assert column("run/episodes.csv", "return") == column("again/episodes.csv", "return")
    assert set(column("run/episodes.csv", "length")) == {6}
    cli("resume", "run", "steps=64")
    assert "length 200" in cli("eval", "run/last.pt", "env=Pendulum-v1", "episodes=1").out


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ("{mode:NextStep,declared:false}", "resets on the next step"),
        ("{final_obs:false}", "without info['final_obs']"),
        ("{final_obs:false,declared:false}", "without info['final_obs']"),
    ],
)
def test_the_wrong_kind_of_reset_is_refused_by_name(cli, kwargs, cause):
    assert cause in cli(toy("gymnasium_vector"), f"env.kwargs={kwargs}", expect=2).err
    assert not Path("runs").exists()
