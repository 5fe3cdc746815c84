"""Cloning, offline learning, and going on online."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rltrain
from rltrain.maths.losses import expectile_loss
from tests.datasets.envs import Corridor, at_random, named, play
from tests.feature_envs import Cue
from tests.helpers import BRIEF, column, feature, info, small, stored_config, train_rounds, weights
from tests.spaces.nested_envs import Workshop
from tests.toy_envs import Constant, Reach

SHORT = "env=Pendulum-v1", "env.max_episode_steps=7", "data=data.npz"
QUIET = "eval.every=0", "eval.final_episodes=20", "log.every=1e6", "device.compile=true"


def save(arrays):
    np.savez("data.npz", **arrays)


def pendulum():
    save(at_random(gym.make("Pendulum-v1", max_episode_steps=7), 10))


def score(cli, *words, field="return_mean"):
    folder = "run" + str(hash(words))
    cli(*small(words[0]), *QUIET, *words[1:], f"dir={folder}")
    return info(folder)["final_evaluation"][field]


def test_an_expectile_weighs_errors_by_their_side():
    values = torch.tensor([0.0, 0.0, 0.0, 10.0])
    guesses = torch.linspace(0, 10, 101)[:, None]
    best = guesses[expectile_loss(values - guesses, 0.9).mean(1).argmin()]
    assert best == pytest.approx(7.5)  # 0.9 * (10 - v) = 3 * 0.1 * v


def test_cloning_learns_every_part_of_a_nested_action(cli):
    def expert(obs, info):
        up = obs[0] > 0
        return {"tool": 1 + up, "arm": (np.array([3.0 if up else 1.0]), np.int8([up, not up]))}

    save(play(Workshop("none"), expert, 20))
    env = "env=tests.spaces.nested_envs:Workshop", "env.kwargs.mask=none"
    cli(*small("algo=bc"), *env, "data=data.npz", *QUIET, "steps=200", "algo.lr=0.01", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 14.8
    assert column("run/metrics.csv", "train/held_out_loss")[-1] < 0.01


def test_the_held_out_loss_shows_what_is_only_memorised(build):
    save(at_random(Reach(), 20))
    words = "algo=bc", "env=tests.toy_envs:Reach", "data=data.npz", "algo.held_out=0.5"
    built = build(*words, "network.hidden=[64,64]", "algo.lr=0.01", "algo.rollout_steps=300")
    built.compiler.compile()
    for _ in range(2):
        train_rounds(built.trainer, 1)
        metrics = built.trainer.algorithm.take_metrics()
    assert metrics["loss"] < 0.1 < 0.5 < metrics["held_out_loss"]


def test_cloning_remembers_a_cue_where_an_mlp_cannot(cli):
    env = Cue()
    save(play(env, lambda obs, info: int(env.side > 0), 40))
    words = "algo=bc", feature("Cue"), "data=data.npz", "steps=300", "algo.lr=0.01"
    assert score(cli, *words, "network=gru", "network.memory_size=8", "algo.context_length=2") == 1
    assert score(cli, *words) < 0.8


@pytest.mark.parametrize(("algo", "discrete"), [("iql", False), ("iql", True), ("td3_bc", False)])
def test_two_half_routes_are_joined_where_cloning_fails(cli, algo, discrete):
    """From start 0 the data gives up or turns right. Only from start 1 does it turn left."""
    back, on = (0, 1) if discrete else (-0.5, 0.5)
    routes = [[(0, back, 0.2)]] * 3 + [[(0, on, 0), (2, on, 0)]] * 2 + [[(1, on, 0), (2, back, 1)]]
    obs, actions, rewards = zip(*(step for route in routes for step in route), strict=True)
    ends = [t == len(route) - 1 for route in routes for t in range(len(route))]
    save(
        {
            "observations": obs,
            "actions": actions,
            "rewards": rewards,
            "terminals": ends,
            "timeouts": np.zeros(len(ends)),
        }
    )
    words = named("Crossing"), f"env.kwargs.discrete={discrete}", "data=data.npz", "steps=1000"
    words = *words, "algo.lr=3e-3", "algo.batch_size=32"
    tuning = "algo.critic_lr=3e-3", "algo.tau=0.05", *["algo.expectile=0.9"] * (algo == "iql")
    assert score(cli, f"algo={algo}", *words, *tuning) == 1
    if algo == "iql" and not discrete:
        assert score(cli, "algo=bc", *words, "algo.held_out=0") == pytest.approx(0.2)


@pytest.mark.parametrize(("flag", "value"), [("timeouts", 10), ("terminals", 1)])
def test_a_cut_episode_has_a_future_and_a_terminated_one_has_none(cli, monkeypatch, flag, value):
    ones, zeros = np.ones(8), np.zeros(8)
    arrays = {"observations": zeros, "next_observations": zeros, "actions": zeros, "rewards": ones}
    save(arrays | {"terminals": zeros, flag: ones})
    monkeypatch.setattr(Constant, "step", None)  # no env is stepped
    words = "env=tests.toy_envs:Constant", "data=data.npz", "eval.episodes=0", "steps=1000"
    tuning = "algo.gamma=0.9", "algo.tau=0.5", "algo.critic_lr={start:0.02,end:0}"
    cli(*small("algo=iql"), *words, *tuning, "device.compile=true", "dir=run")
    assert rltrain.load("run").value([0.0], 0) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(
    "words",
    [
        ("algo=bc", "network=lstm", "algo.context_length=4", "network.previous_action=true"),
        ("algo=sac", "algo.prioritized=true", "algo.priorities.correction=0.5", "algo.n_step=2"),
    ],
)
def test_a_resume_is_exact_and_refuses_changed_data(cli, words):
    pendulum()
    words = *small(*words), *SHORT, *BRIEF, "algo.lr=0.01", "eval.episodes=0"
    cli(*words, "steps=40", "dir=whole")
    cli(*words, "steps=24", "dir=run")
    np.savez("other.npz", **dict(np.load("data.npz")) | {"rewards": np.zeros(70)})
    assert "has changed" in cli("resume", "run", "steps=40", "data=other.npz", expect=2).err
    np.savez_compressed("copy.npz", **np.load("data.npz"))
    cli("resume", "run", "steps=40", "data=copy.npz")
    assert_close(weights("run"), weights("whole"), rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["td3", "dqn"])
def test_a_batch_has_its_share_of_the_data(build, algo):
    env = "Pendulum-v1" if algo == "td3" else "CartPole-v1"
    arrays = at_random(gym.make(env, max_episode_steps=7), 3)
    save(arrays | {"rewards": np.full(21, 77.0)})
    trainer = build(f"algo={algo}", f"env={env}", "data=data.npz", "algo.data_share=0.25").trainer
    train_rounds(trainer, 2)
    batch = trainer.algorithm.experience.batch()
    assert (batch.reward == 77).tolist() == [False] * 12 + [True] * 4
    taken = trainer.algorithm.model.actor.head.to_env(batch.sample[12:])
    rows = (batch.obs["obs"][12:, None].numpy() == arrays["observations"]).all(-1).argmax(1)
    np.testing.assert_allclose(taken, arrays["actions"][rows], atol=1e-6)


def demonstrate():
    noise = np.random.default_rng(0)
    save(play(Corridor(), lambda *_: np.float32(noise.uniform([0.6, -1], [1, -0.6])), 5))


@pytest.mark.slow
def test_sac_finds_a_sparse_reward_only_with_demonstrations(cli):
    demonstrate()
    words = "algo=sac", named("Corridor"), "steps=2000", "env.num_envs=1", "algo.batch_size=64"
    words = (
        *words,
        "network.hidden=[32,32]",
        "algo.lr=3e-3",
        "algo.temperature=0.01",
        "algo.gamma=0.9",
    )
    assert score(cli, *words, "data=data.npz", field="success_rate") > 0.9
    assert score(cli, *words, field="success_rate") < 0.1


@pytest.mark.parametrize(("source", "algo"), [("bc", "ppo"), ("iql", "sac"), ("td3_bc", "sac")])
def test_an_online_run_starts_as_the_offline_policy_and_waits_for_its_critics(cli, source, algo):
    pendulum()
    cli(*small(f"algo={source}"), *SHORT, "steps=20", "algo.lr=0.02", "eval.episodes=0", "dir=old")
    words = f"algo={algo}", *SHORT[:2], "init_from=old", "env.num_envs=2", "algo.rollout_steps=4"
    words = (
        *words,
        "algo.batch_size=8",
        "eval.episodes=0",
        "steps=80",
        "log.every=16",
        "preset=none",
        "algo.lr=3e-4",
    )
    rltrain.train(*words, "algo.obs_normalizer.freeze_after=1", "dir=new", callback=lambda _: False)
    old, new = (rltrain.load(run, seed=0) for run in ("old", "new"))
    obs = np.load("data.npz")["observations"][:9]
    for sampled in (False, True) if source != "td3_bc" else (False,):
        acts = ([p.act(x, deterministic=not sampled) for x in obs] for p in (old, new))
        np.testing.assert_allclose(*acts, atol=1e-5)
    cli("resume", "new")
    assert not np.allclose(old.act(obs[0]), rltrain.load("new").act(obs[0]), atol=1e-5)
    assert column("new/metrics.csv", "train/lr")[:3] == pytest.approx([0, 1.5e-4, 3e-4])


def test_a_clone_is_anchored_in_sac_unless_the_user_says_otherwise(cli):
    pendulum()
    cli(*small("algo=bc"), *SHORT, "steps=20", "algo.lr=0.02", "eval.episodes=0", "dir=old")
    words = *small("algo=sac"), *SHORT[:2], *BRIEF, "init_from=old", "algo.actor_wait=40"
    cli(*words, "dir=held")
    cli(*words, "algo.anchor=false", "algo.n_step=1", "dir=free")
    distances = column("held/metrics.csv", "train/anchor_distance")
    assert distances[0] == pytest.approx(0, abs=1e-6)  # the anchor starts as the clone
    assert distances[-1] > 1e-5
    held, free = (stored_config(run)["algo"] for run in ("held", "free"))
    assert (held["anchor"], held["n_step"], held["tau"]) == (True, 5, 0.02)
    assert (free["anchor"], free["n_step"], free["tau"]) == (False, 1, 0.02)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo=bc", "env=Pendulum-v1"], "Name them with data="),
        (["algo=ppo", *SHORT], "ppo cannot learn from data"),
        (["algo=iql", "data=data.npz"], "Choose an env"),
        (["algo=bc", "env=CartPole-v1", "data=data.npz"], "the shape (3,), but"),
        (["algo=bc", "env=CartPole-v1", "data=gone.npz"], "does not exist"),
        (["algo=sac", *SHORT, "algo.data_share=1"], "each need one"),
        (["algo=iql", *SHORT, "algo.prioritized=true"], "the run's own replay"),
        (["algo=sac", *SHORT, "network=gru"], "with memory"),
    ],
)
def test_what_cannot_work_is_refused(cli, tmp_path, words, cause):
    pendulum()
    assert cause in cli(*words, expect=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]
