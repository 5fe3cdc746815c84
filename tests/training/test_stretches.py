"""Stretches of off-policy rounds. The oracle is the same run, a round at a time."""

from pathlib import Path

import pytest
from torch.testing import assert_close

from rltrain.training import build as building
from rltrain.training.stretches import StretchTrainer
from tests.envs.test_restarts import failing
from tests.helpers import HISTORY, faulty, info, small, weights
from tests.training.test_exact_resume import results

RUN = (
    *("algo.rollout_steps=1", "steps=120", "log.every=50", "eval.every=70", "eval.episodes=1"),
    *("eval.final_episodes=1", "eval.length_cap=5", "algo.lr={start:3e-3,end:0}"),
    "device.compile=true",
)
PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=13"


@pytest.mark.parametrize(
    "words",
    [
        ["algo=td3", *PENDULUM, "env.num_envs=1", "algo.noise.std={start:1,end:0}"],
        ["algo=sac", *PENDULUM, "algo.pink_noise=true", "algo.updates_per_step=0.3", *HISTORY],
        ["algo=dqn", faulty("Drift"), "env.frame_stack=2", "algo.target_every=14", "algo.n_step=2"],
    ],
    ids=lambda words: words[0],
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
    monkeypatch.setattr(building, "suits_stretches", lambda *run: False)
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
