"""PPO's parts for legged robots: the adaptive rate, the clipped value loss, and symmetry."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.algorithms.parts.adaptive_rate import AdaptiveRate
from rltrain.maths.losses import clipped_value_error
from tests.helpers import BRIEF, ROOT, column, info, mixed, small, train_rounds
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

TOYS = ROOT / "tests" / "envs" / "simulators" / "toys.py"
MIRRORS = """
import torch

def cartpole(obs, actions):
    return -obs, 1 - actions

def pendulum(obs, actions):
    obs[:, 1:] *= -1  # in place
    return obs, -actions

def like_rsl_rl(env, obs=None, actions=None):
    return torch.cat([obs, -obs]), torch.cat([actions, 1 - actions])

def unchanged(obs, actions):
    return obs, actions

def outside(obs, actions):
    return -obs, -actions

def narrower(obs, actions):
    return -obs[:, :2], actions

def only_obs(obs, actions):
    return -obs
"""


@pytest.fixture
def mirror():
    Path("mirrors.py").write_text(MIRRORS)
    return lambda name: f"algo.symmetry=./mirrors.py:{name}"


@given(st.lists(st.sampled_from([0, 1e-4, 0.004, 0.006, 0.019, 0.021, 5]), max_size=40))
def test_the_rate_follows_rsl_rls_rule(kls):
    rate, expected = AdaptiveRate(0.01, 1e-3), 1e-3
    for kl in kls:
        if kl > 0.02:
            expected = max(expected / 1.5, 1e-5)
        elif 0 < kl < 0.005:
            expected = min(expected * 1.5, 1e-2)
        assert 1e-3 * rate.follow(torch.tensor(float(kl))) == pytest.approx(expected, rel=1e-4)


def test_the_adaptive_rate_holds_down_a_kl_that_a_fixed_one_does_not(cli):
    words = *small("env=Pendulum-v1"), "steps=640", "algo.epochs=8", "algo.lr=0.01"
    for target in ("null", "0.0005"):
        cli(
            *words,
            "eval.episodes=0",
            "log.every=320",
            f"algo.adaptive_kl={target}",
            f"dir=kl{target}",
        )
    fixed, adapted = (column(f"kl{run}/metrics.csv", "train/kl")[-1] for run in ("null", "0.0005"))
    assert adapted < 0.002 < 0.01 < fixed
    assert column("kl0.0005/metrics.csv", "train/critic_lr")[-1] < 0.005


@pytest.mark.parametrize(
    ("value", "loss", "gradient"),
    [(1.1, 0.81, -1.8), (1.5, 0.64, 0), (0.5, 2.25, -3), (3.5, 2.25, 3)],
)
def test_a_value_that_has_moved_far_enough_gets_no_gradient(value, loss, gradient):
    values = torch.tensor(value, requires_grad=True)
    error = clipped_value_error(values, *torch.tensor([1.0, 2.0, 0.2]))  # old, target, clip
    error.backward()
    assert (error.item(), values.grad.item()) == pytest.approx((loss, gradient), abs=1e-6)


def test_value_clip_keeps_the_critic_near_its_old_values(build):
    def moved(clip):
        words = "algo.epochs=40", "algo.normalize_reward=false", "algo.normalize_obs=false"
        trainer = build(
            "env=CartPole-v1", *words, "algo.lr=3e-3", f"algo.value_clip={clip}"
        ).trainer
        train_rounds(trainer, 1)
        ppo = trainer.algorithm
        return (ppo.model.value(ppo.obs) - (ppo.returns - ppo.advantages)).mean().item()

    assert 0 < moved(0.05) < moved("null") / 3


@pytest.mark.parametrize("name", ["cartpole", "like_rsl_rl"])
def test_a_minibatch_has_each_row_and_its_image_with_the_same_targets(build, mirror, name):
    trainer = build("env=CartPole-v1", mirror(name), "algo.normalize_obs=false").trainer
    train_rounds(trainer, 1)
    batch = trainer.algorithm._read_minibatch()
    assert len(batch.rows) == 32
    assert batch.weight.sum() == 1
    assert_close(batch.obs["obs"][16:], -batch.obs["obs"][:16])
    assert_close(batch.sample[16:], 1 - batch.sample[:16])
    for same in (batch.log_prob, batch.advantages, batch.returns):
        assert_close(same[16:], same[:16])


def test_a_draw_is_mirrored_before_its_clip_and_the_round_stays_as_it_was(build, mirror):
    trainer = build("env=Pendulum-v1", mirror("pendulum"), "algo.initial_log_std=1").trainer
    rollout, ppo = trainer.collector.collect(), trainer.algorithm
    obs = rollout.obs["obs"].flatten(0, 1).clone()
    ppo.prepare(rollout)
    assert ppo.samples.abs().max() > 1
    assert_close(ppo.samples[32:], -ppo.samples[:32])
    assert_close(ppo.obs["obs"], torch.cat([obs, obs * torch.tensor([1, -1, -1])]))


def test_images_count_in_no_kl(build, mirror):
    words = "env=CartPole-v1", "algo.lr=0", "network.orthogonal=false"
    trainer = build(*words, mirror("cartpole")).trainer
    train_rounds(trainer, 1)
    assert trainer.algorithm.take_metrics()["kl"] == pytest.approx(0, abs=1e-7)


def test_symmetry_learns_more_than_a_control_with_half_as_many_steps_again(cli):
    words = f"env={TOYS}:Doors", "preset=ppo/classic", "algo.rollout_steps=8", "algo.epochs=4"
    words += "eval.every=0", "eval.final_episodes=2000", "algo.lr=3e-3", "device.compile=false"
    cli(*words, f"algo.symmetry={TOYS}:other_side", "steps=256", "dir=mirrored")
    cli(*words, "steps=384", "dir=control")
    scores = [info(run)["final_evaluation"]["return_mean"] for run in ("control", "mirrored")]
    assert scores[0] < scores[1]


def test_all_three_resume_exactly_when_compiled(cli, mirror):
    parts = mirror("cartpole"), "algo.adaptive_kl=0.001", "algo.value_clip=0.1"
    resumed_and_unbroken(cli, "env=CartPole-v1", *parts, "device.compile=true")
    assert_exact()


@pytest.mark.parametrize(
    ("name", "more", "cause"),
    [
        ("unchanged", [], "unchanged"),
        ("outside", [], "outside Discrete(2)"),
        ("narrower", [], "(16, 4) into (16, 2)"),
        ("only_obs", [], "should return (obs, actions)"),
        ("cartpole", ["network=gru"], "memory"),
        ("cartpole", ["env.frame_stack=2"], "stack of frames"),
        ("cartpole", ["network.previous_action=true"], "previous_action"),
    ],
)
def test_what_cannot_be_mirrored_is_refused(cli, mirror, name, more, cause):
    assert cause in cli(*small("env=CartPole-v1", *more), mirror(name), *BRIEF, expect=2).err


@pytest.mark.parametrize(
    "words", [["env=Pendulum-v1", "network=gru", "algo.context_length=4"], mixed("grid", "multi")]
)
def test_the_kl_that_the_rate_follows_starts_each_round_at_zero(build, monkeypatch, words):
    kls, follow = [], AdaptiveRate.follow
    monkeypatch.setattr(AdaptiveRate, "follow", lambda *x: kls.append(x[1].item()) or follow(*x))
    train_rounds(build(*words, "algo.adaptive_kl=0.01", "algo.lr=0.01").trainer, 2)
    assert [abs(kl) < 1e-6 for kl in kls] == [True, False, False, False] * 2
