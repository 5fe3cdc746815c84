"""Stretches of off-policy rounds. The oracle is the same run, a round at a time."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rltrain.compile.native import player
from rltrain.compile.native.running import NativeFunction
from rltrain.training import collectors
from rltrain.training.stretches import StretchTrainer
from tests.envs.test_restarts import failing
from tests.helpers import HISTORY, faulty, info, small, train_rounds, weights
from tests.training.test_exact_resume import results

RUN = (
    *("algo.rollout_steps=1", "steps=120", "log.every=50", "eval.every=70", "eval.episodes=1"),
    *("eval.final_episodes=1", "eval.length_cap=5", "algo.lr={start:3e-3,end:0}"),
    "device.compile=true",
)
PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=13"
TORCH = "env=TorchPendulum", "env.kwargs.episode_steps=13"
POISONED = """
import torch
from rltrain.envs.torch_pendulum import TorchPendulum

class Poisoned(TorchPendulum):
    def __init__(self, num_envs, device):
        super().__init__(num_envs, device, episode_steps=7)
        self.steps = torch.zeros(())

    def tensor_step(self, actions, fresh):
        obs, reward, *rest = super().tensor_step(actions, fresh)
        self.steps += 1
        return obs, reward.where(self.steps != 41, torch.nan), *rest

    def state_dict(self):
        return super().state_dict() | {"steps": self.steps}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.steps.copy_(state["steps"])
"""


@pytest.mark.parametrize(
    "words",
    [
        ["algo=td3", *PENDULUM, "env.num_envs=1", "algo.noise.std={start:1,end:0}"],
        ["algo=sac", *PENDULUM, "algo.pink_noise=true", "algo.updates_per_step=0.3", *HISTORY],
        ["algo=dqn", faulty("Drift"), "env.frame_stack=2", "algo.target_every=14", "algo.n_step=2"],
        ["algo=sac", *PENDULUM, "algo.normalize_obs=true", "algo.normalize_reward=true"],
        ["algo=dqn", "env=CartPole-v1", "algo.prioritized=true", "algo.buffer_size=30"],
        ["algo=td3", *TORCH, "algo.noise.std={start:1,end:0}", "algo.buffer_size=30"],
        ["algo=sac", *TORCH, "network=gru", "algo.normalize_obs=true", "env.stagger=true"],
        ["algo=dqn", "env=TorchCartPole", "algo.target_every=14", "algo.updates_per_step=0.3"],
    ],
    ids=lambda words: " ".join(words[:2])[:30],
)
def test_stretches_change_no_result(cli, monkeypatch, words):
    lengths, advance = [], StretchTrainer.advance

    def counted(trainer):
        first = trainer.step
        advance(trainer)
        lengths.append(trainer.step - first)

    monkeypatch.setattr(StretchTrainer, "advance", counted)
    monkeypatch.setattr("rltrain.training.stretches._MOST_SECONDS", 1e6)
    cli(*small(*words), *RUN, "dir=stretches")
    assert max(lengths) >= 16
    monkeypatch.setattr(collectors, "suits_stretches", lambda *run: False)
    cli(*small(*words), *RUN, "dir=rounds")
    assert sum(lengths) == 120
    assert_close(weights("stretches"), weights("rounds"), rtol=0, atol=0)
    assert results("stretches") == results("rounds")


@pytest.mark.parametrize("fault", ["raise", "nan"])
def test_a_fault_in_mid_stretch_saves_what_was_learned_before_it(cli, monkeypatch, fault):
    monkeypatch.setattr("rltrain.training.stretches._MOST_SECONDS", 1e6)
    words = *small("algo=dqn", *failing(fault, at=23)), "algo.rollout_steps=1", "eval.episodes=0"
    words = *words, "algo.epsilon=0.5", "device.compile=true"
    cli(*words, "steps=200", "dir=run", expect=1)
    assert info("run")["step"] == 44
    cli(*words, "steps=44", "dir=sound")  # the env fails only once
    assert_close(weights("run"), weights("sound"), rtol=0, atol=0)
    assert Path("run/episodes.csv").read_text() == Path("sound/episodes.csv").read_text()


def test_a_torch_envs_nan_halts_the_stretch_before_anything_learns_from_it(cli, monkeypatch):
    monkeypatch.setattr("rltrain.training.stretches._MOST_SECONDS", 1e6)
    Path("poisoned.py").write_text(POISONED)
    words = *small("algo=td3", "env=./poisoned.py:Poisoned"), "algo.rollout_steps=1"
    words = *words, "eval.episodes=0", "device.compile=true"
    assert "At step 82, env 0 gave NaN" in cli(*words, "steps=200", "dir=run", expect=1).err
    cli(*words, "steps=80", "dir=sound")
    assert_close(weights("run"), weights("sound"), rtol=0, atol=0)
    assert Path("run/episodes.csv").read_text() == Path("sound/episodes.csv").read_text()
    saved = [torch.load(max(Path(run, "checkpoints").iterdir())) for run in ("run", "sound")]
    counters = [each["state"]["algorithm"]["experience"]["counters"] for each in saved]
    assert counters[0] == counters[1]


@pytest.mark.parametrize(("env", "calls"), [(PENDULUM, 21), (TORCH, 1)])
def test_a_step_is_one_native_call_and_so_is_a_torch_envs_stretch(build, monkeypatch, env, calls):
    built = build("algo=td3", *env, "algo.rollout_steps=1", "algo.normalize_obs=true")
    built.compiler.compile()
    trainer, played, play = built.trainer, [], player.play
    train_rounds(trainer, 8)
    trainer.collector.play_stretch([0.0] * 2, trainer.algorithm.update)
    monkeypatch.setattr(player, "play", lambda *tape: played.append(1) or play(*tape))
    monkeypatch.setattr(NativeFunction, "__call__", None)
    before = trainer.algorithm.optimizer.steps.item()
    trainer.collector.play_stretch([0.0] * 20, trainer.algorithm.update)
    assert len(played) == calls
    assert trainer.algorithm.optimizer.steps - before == 10
