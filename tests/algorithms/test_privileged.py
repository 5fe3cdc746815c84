import numpy as np
import pytest

import rltrain
from tests.helpers import small, toy

RUN = "algo.lr={start:0.01,end:0}", "env.num_envs=8", "steps=3200", "eval.episodes=0", "dir=run"


def obs(hint, answer):
    return {"hint": np.float32([hint]), "answer": np.float32([answer])}


@pytest.mark.parametrize(
    "words",
    [
        ["algo=ppo"],
        ["algo=ppo", "network.shared=true"],
        ["algo=td3", "algo.warmup_steps=800", "algo.normalize_obs=true", "algo.batch_size=64"],
    ],
)
def test_privileged_keys_reach_the_critic_and_never_the_actor(cli, words):
    cli(*small(*words, toy("Secret"), *RUN, "env.privileged=[answer]"))
    policy = rltrain.load("run")
    assert policy.act(obs(0.5, -0.8)) == policy.act(obs(0.5, 0.8)) == policy.act({"hint": [0.5]})
    assert policy.act(obs(0.5, 0)) - policy.act(obs(-0.5, 0)) > 0.5
    assert policy.value(obs(0, 0.5)) - policy.value(obs(0, -0.5)) == pytest.approx(3, rel=0.2)


def test_without_the_setting_the_actor_reads_them(cli):
    cli(*small(toy("Secret"), *RUN, "steps=128"))
    assert rltrain.load("run").act(obs(0.5, -0.8)) != rltrain.load("run").act(obs(0.5, 0.8))


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.parametrize(("reads", "sees_hint"), [("all", True), ("privileged", False)])
def test_a_critic_can_read_them_instead_of_the_actors_keys(cli, name, reads, sees_hint):
    words = "env.privileged=[answer]", f"network.critic_reads={reads}", "steps=32"
    cli(*small(f"algo={name}", toy("Secret"), *RUN, *words))
    policy, action = rltrain.load("run"), None if name == "ppo" else [0.0]
    assert (policy.value(obs(1, 0), action) != policy.value(obs(-1, 0), action)) == sees_hint
    assert policy.value(obs(0, 1), action) != policy.value(obs(0, -1), action)
