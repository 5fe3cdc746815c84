"""What the off-policy algorithms learn, each time beside a control that should not."""

import json

import numpy as np
import pytest

import rltrain
from tests.helpers import column, info, small, toy

FAST = "algo.lr={start:0.01,end:0}", "algo.updates_per_step=1", "eval.every=0", "dir=run"
SLOW = pytest.mark.slow
ONE = np.ones(1, np.float32)
NO_ENTROPY = "algo.temperature=0", "algo.learn_temperature=false"
VALUE_LEARNERS = {
    "td3": ["algo=td3", toy("Effort"), "algo.tau=1"],
    "sac": ["algo=sac", toy("Effort"), "algo.tau=1", *NO_ENTROPY],
    "fast_td3": ["algo=fast_td3", toy("Effort"), "algo.tau=1", "algo.critic.atoms=41"],
    "dqn": ["algo=dqn", toy("Constant"), "algo.target_every=1"],
}


@pytest.mark.parametrize(
    ("ending", "value"),
    [
        (["env.max_episode_steps=1"], 2.5),
        (["env.max_episode_steps=8", "algo.n_step=3"], 2.5),
        (["env.kwargs.terminate_after=1", "env.max_episode_steps=1"], 1),
    ],
)
@pytest.mark.parametrize("name", VALUE_LEARNERS)
def test_time_limits_bootstrap_and_terminations_do_not(cli, name, ending, value):
    words = *FAST, "algo.lr={start:0.03,end:0}", "algo.gamma=0.6", "steps=160", "eval.episodes=0"
    cli(*small(*VALUE_LEARNERS[name]), *words, *ending)
    assert rltrain.load("run").value(ONE) == pytest.approx(value, rel=0.04)


@pytest.mark.parametrize(("normalize", "fits"), [("auto", True), ("false", False)])
def test_the_support_fits_an_unknown_scale_or_the_user_is_warned(cli, normalize, fits):
    words = (
        "env.kwargs.reward=-5000",
        "env.max_episode_steps=8",
        f"algo.normalize_reward={normalize}",
    )
    words += "algo.lr={start:0.03,end:0}", "algo.gamma=0.6", "steps=200", "eval.episodes=0"
    result = cli(*small(*VALUE_LEARNERS["fast_td3"]), *FAST, *words)
    assert (rltrain.load("run").value(ONE) == pytest.approx(-12_500, rel=0.05)) == fits
    assert ("piling up" in result.err) != fits


@pytest.mark.parametrize(
    ("words", "learns"),
    [
        pytest.param(["algo=ddpg"], True, marks=SLOW),
        (["algo=td3", "algo.critic.count=8", "algo.critic.sharing=first_layer"], True),
        (
            [
                "algo=sac",
                "algo.temperature=0.01",
                "algo.critic.count=8",
                "algo.critic.sharing=trunk",
            ],
            True,
        ),
        pytest.param(
            ["algo=fast_sac", "algo.actor_delay=2", "algo.target_entropy=-2"], True, marks=SLOW
        ),
        (["algo=td3", "algo.lr=0", "algo.critic_lr=0.01"], False),
    ],
)
def test_joints_with_ranges_of_their_own_are_learned(cli, words, learns):
    many = "env.num_envs=8", "algo.batch_size=64", "algo.warmup_steps=1000", "steps=5000"
    cli(*small(words[0], toy("Reach"), *FAST, *many, "network.hidden=[32,32]", *words[1:]))
    score = info("run")["final_evaluation"]["return_mean"]
    assert score > -0.07 if learns else score < -0.15
    policy, goal = rltrain.load("run"), np.float32([0.5, 0.5])
    assert policy.value(goal, [[1.5, -15]]) > policy.value(goal, [[0.2, -28]]) + 0.2


def test_dqn_learns_each_actions_value(cli):
    words = "env.kwargs.discrete=true", "env.kwargs.scale=2", "algo.epsilon=0.5", "steps=300"
    cli(*small("algo=dqn", toy("Lean"), *FAST, *words))
    policy = rltrain.load("run")
    assert [policy.value(ONE, a) for a in (-1, 0, 1, None)] == pytest.approx(
        [-2, 0, 2, 2], abs=0.05
    )
    assert policy.act(ONE) == 1
    with pytest.raises(ValueError, match="not an action"):
        policy.value(ONE, 2)


@SLOW
@pytest.mark.parametrize(
    ("algo", "env", "least"),
    [
        ("sac", "Pendulum-v1", -165),
        ("td3", "Pendulum-v1", -165),
        ("ddpg", "Pendulum-v1", -180),
        ("fast_td3", "Pendulum-v1", -180),
        ("fast_sac", "Pendulum-v1", -180),
        ("fast_td3", "TorchPendulum", -180),
        ("fast_sac", "TorchPendulum", -180),
        ("sac", "LunarLanderContinuous-v3", 200),
        ("td3", "LunarLanderContinuous-v3", 200),
        ("dqn", "CartPole-v1", 475),
    ],
)
def test_the_presets_reach_their_scores(cli, algo, env, least):
    if "Lunar" in env:
        pytest.importorskip("Box2D")
    cli("-m", f"algo={algo}", f"env={env}", "seed=0,1,2", "dir=sweep")
    checkpoint = "checkpoint=best" if algo == "dqn" else "checkpoint=last"
    results = [cli("eval", f"sweep/seed={seed}", checkpoint, "--json") for seed in range(3)]
    assert np.mean([json.loads(result.out)["return_mean"] for result in results]) >= least
    assert column("sweep/seed=0/episodes.csv", "return")[0] < least
