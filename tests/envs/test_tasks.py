import json

import numpy as np
import pytest

import rltrain
from rltrain.networks.encoders import TaskEmbedding
from tests.helpers import BRIEF, QUICK, TOYS, column, feature, info, rows, small, toy

OPPOSED = toy("Lean"), "env.tasks=[{kwargs:{side:1}},{kwargs:{side:-1,scale:1000}}]"
RUN = "algo.lr=0.01", "env.num_envs=8", "steps=2400", "eval.every=0", "dir=run"
ONE = np.ones(1, np.float32)


def shares_of_the_best():
    small_task, large_task = info("run")["final_evaluation"]["tasks"]
    return small_task["return_mean"], large_task["return_mean"] / 1000


@pytest.mark.parametrize(
    "words",
    [
        ["algo=ppo"],
        ["algo=sac", "algo.temperature=0.05"],
        pytest.param(
            [
                *("algo=fast_td3", "algo.updates_per_step=1", "algo.warmup_steps=400"),
                *("algo.lr=0.003", "algo.batch_size=64", "network.hidden=[64,64]"),
            ],
            marks=pytest.mark.slow,
        ),
        ["algo=dqn", "env.kwargs.discrete=true"],
    ],
)
def test_opposed_tasks_with_rewards_a_thousand_times_apart_are_both_learned(cli, words):
    cli(*small(*OPPOSED, *RUN, *words))
    assert min(shares_of_the_best()) > 0.85
    policy = rltrain.load("run")
    assert policy.act(ONE, task=0) > 0.85
    assert policy.act(ONE, task=1) < -0.85
    values = [policy.value(ONE, task=task) for task in (0, 1)]
    assert values == pytest.approx([1, 1000], rel=0.3)
    with pytest.raises(ValueError, match="from 0 to 1"):
        policy.act(ONE)


def test_without_the_embedding_one_task_is_lost(cli, monkeypatch):
    monkeypatch.setattr(TaskEmbedding, "forward", lambda self, tasks: 0 * self.vectors[tasks])
    cli(*small(*OPPOSED, *RUN), "algo.batch_size=64", "device.compile=false")
    assert min(shares_of_the_best()) <= 0


def test_each_task_has_its_own_records_and_evaluation(cli):
    tasks = f"env.tasks=['{TOYS}:Constant',{{id:'{TOYS}:Constant',kwargs:{{reward:5}}}}]"
    result = cli(*small(tasks, "env.max_episode_steps=2", "env.num_envs=3"), *BRIEF, "dir=run")
    assert "env.num_envs is raised to 4" in result.err
    episodes = {(row["task"], row["return"]) for row in rows("run/episodes.csv")}
    assert episodes == {("0", "2.0"), ("1", "10.0")}
    for tag, value in [
        ("episode/task_1/return", 10),
        ("eval/task_0/return", 2),
        ("eval/return", 6),
    ]:
        assert column("run/metrics.csv", tag)[-1] == value
    assert column("run/eval.csv", "task_1/return_mean") == [10]
    scores = json.loads(cli("eval", "run", "episodes=6", "--json").out)
    assert [(task["episodes"], task["return_mean"]) for task in scores["tasks"]] == [
        (3, 2),
        (3, 10),
    ]
    assert "If you trust it" in cli("eval", "run/last.pt", expect=2).err
    assert "(by task: 6, 6)" in cli("eval", "run", "env.kwargs.reward=3").out
    assert "same spaces" in cli("eval", "run", "env=CartPole-v1", "env.tasks=[{},{}]", expect=2).err
    cli("resume", "run", "steps=192")


def test_a_mask_that_only_a_later_task_has_is_refused(cli):
    tasks = "env.tasks=[{kwargs:{mask:none}},{kwargs:{mask:info}}]"
    assert "Only some tasks" in cli(feature("Mixed"), *QUICK, tasks, expect=2).err
