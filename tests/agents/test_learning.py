"""Games are learned, where a control without the feature fails."""

import json
from pathlib import Path

import numpy as np
import pytest

import rltrain
from tests.game_envs import Stakes
from tests.helpers import NO_TRIAL, QUICK, column, game, info, rows

SMALL = (
    *("device=cpu", NO_TRIAL, "network.hidden=[32]", "env.num_envs=16"),
    *("algo.batch_size=64", "eval.every=1e6", "eval.final_episodes=64", "dir=run"),
)
PPO = (
    *SMALL,
    "preset=ppo/classic",
    "algo.rollout_steps=8",
    "algo.epochs=2",
    "algo.lr={start:1e-2,end:0}",
)
EAGER = "device.compile=false"  # so few updates are over before their code would be built
REPLAY = (*SMALL, "algo.warmup_steps=160", "algo.updates_per_step=4", "algo.lr=1e-2")


@pytest.mark.parametrize(
    "words",
    [
        pytest.param((*PPO, EAGER), id="ppo"),
        pytest.param(("algo=dqn", *REPLAY), id="dqn"),
        pytest.param(
            ("algo=sac", *REPLAY, "network.critic_hidden=null"), id="sac", marks=pytest.mark.slow
        ),
    ],
)
def test_unlike_roles_learn_together(cli, words):
    cli(game("Unlike"), *words, "algo.gamma=0.3", "steps=2000")
    assert np.mean(column("run/episodes.csv", "return/large")[:16]) < 2.5
    final = info("run")["final_evaluation"]
    assert min(final["return/small_mean"], final["return/large_mean"]) > 4.7


def test_only_a_central_critic_knows_the_state(cli):
    values = {}
    for central in ("auto", "false"):
        cli(
            game("Weather"),
            *PPO,
            EAGER,
            "steps=2000",
            f"env.central_critic={central}",
            f"dir={central}",
        )
        policy, obs = rltrain.load(central), np.zeros(2, np.float32)
        values[central] = [policy.value(obs, agent="farmer_1", state=[x]) for x in (-1.0, 1.0)]
        assert policy.act(obs, agent="farmer_1") in range(3)  # acting needs no state
    assert values["auto"] == pytest.approx([-1, 1], abs=0.2)
    assert values["false"] == pytest.approx([0, 0], abs=0.3)


def test_self_play_finds_the_winning_strategy_and_outranks_the_untrained(cli):
    cli(
        game("Nim"), *PPO, "env.opponent=self", "env.pool.every=500", "env.pool.size=4", "steps=1e4"
    )
    policy = rltrain.load("run")
    for stones in (1, 2, 3, 5, 6, 7, 9, 10, 11):
        mask = [take <= stones for take in (1, 2, 3)]
        assert policy.act(stones, agent="player_0", action_mask=mask) == stones % 4
    assert column("run/episodes.csv", "rating")[-1] > 1250
    assert len(list(Path("run/snapshots").iterdir())) == 4
    assert info("run")["final_evaluation"]["win_rate"] > 0.85  # against random play
    assert {"win", "draw", "loss"} < set(rows("run/episodes.csv")[0])

    cli(*QUICK, game("Nim"), "env.opponent=run", "steps=320", "algo.lr=0", "dir=untrained")
    assert np.mean(column("untrained/episodes.csv", "win")) < 0.35
    cli(*QUICK, game("Nim"), "env.opponent=self", "steps=32", "algo.lr=0", "dir=first")
    players = "first/snapshots/000000000000.pt", "run"
    (pair,) = json.loads(cli("match", *players, "episodes=100", "trust_code=true", "--json").out)
    assert pair["wins_interval"][1] < 0.5
    assert pair["second_rating"] > pair["first_rating"] + 100


@pytest.mark.slow
def test_the_pools_mixture_nears_the_equilibrium(cli):
    pool = "env.opponent=self", "env.pool.every=256", "env.pool.size=100", "env.pool.latest=0"
    cli(game("Stakes"), *PPO, *pool, "algo.entropy_weight=0.4", "algo.lr=1e-2", "steps=12800")
    obs, counts = np.zeros((40, 2), np.float32), np.zeros(3)
    for seed, file in enumerate(sorted(Path("run/snapshots").iterdir())):
        agents = ["player_0", "player_1"] * 20
        drawn = rltrain.load(file, seed=seed).act_batch(obs, agent=agents, deterministic=False)
        counts += np.bincount(drawn, minlength=3)
    mixture = counts / counts.sum()
    assert mixture == pytest.approx([0.25, 0.5, 0.25], abs=0.11)  # entropy pulls towards a third
    assert max(Stakes.PAYOFF @ mixture) < 0.2  # the best reply to even play earns 0.33
