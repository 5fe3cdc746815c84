import numpy as np
import pytest
from scipy import stats

from tests.helpers import toy

MANY = "env.num_envs=400", "eval.episodes=0"
GOING_ON = np.zeros(400, bool)


def exploration(build, *words):
    return build(*MANY, *words).trainer.algorithm.exploration


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_the_warm_up_is_uniform_and_then_the_policy_acts(build, name):
    trainer = build(f"algo={name}", toy("Effort"), *MANY, "algo.warmup_steps=1600").trainer
    head = trainer.algorithm.model.actor.head
    for warming_up in (True, False):
        actions = head.to_env(trainer.collector.collect().sample).flatten()
        assert (stats.kstest(actions, stats.uniform(-1, 2).cdf).pvalue > 0.001) == warming_up


def test_gaussian_noise_follows_its_schedule(build):
    noise = exploration(build, "algo=td3", toy("Effort"), "algo.noise.std={start:1,end:0}").noise
    assert [noise(GOING_ON, at).std() for at in (0, 0.5, 1)] == pytest.approx([1, 0.5, 0], rel=0.1)


def test_ou_noise_is_correlated_and_restarts_with_the_episode(build):
    words = "algo.noise.kind=ou", "algo.noise.ou_pull=0.1", "algo.noise.std=2"
    noise = exploration(build, "algo=td3", toy("Effort"), *words).noise
    *_, before, after = (noise(GOING_ON, 0).ravel() for _ in range(60))
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(0.9, abs=0.03)
    assert after.std() == pytest.approx(2, rel=0.1)
    assert abs(np.corrcoef(after, noise(~GOING_ON, 0).ravel())[0, 1]) < 0.15


def test_each_env_and_episode_has_a_noise_scale_of_its_own(build):
    noise = exploration(build, "algo=fast_td3", toy("Effort")).noise

    def scales():
        return np.std([noise(GOING_ON, 0).ravel() for _ in range(300)], axis=0)

    first = scales()
    assert stats.kstest(first, stats.uniform(0.001, 0.399).cdf).pvalue > 0.001
    noise(np.arange(400) < 200, 0)
    second = scales()
    assert abs(np.corrcoef(first[:200], second[:200])[0, 1]) < 0.2
    assert np.corrcoef(first[200:], second[200:])[0, 1] > 0.95


@pytest.mark.parametrize(("progress", "greedy_share"), [(0, 1 / 3), (0.5, 2 / 3), (1, 1)])
def test_epsilon_is_the_chance_of_a_random_action(build, progress, greedy_share):
    words = "env.kwargs.discrete=true", "algo.warmup_steps=0", "algo.epsilon={start:1,end:0}"
    collector = build("algo=dqn", toy("Lean"), *MANY, *words).trainer.collector
    counts = collector.collect(progress).sample.flatten().bincount()
    assert counts.max().item() / 1600 == pytest.approx(greedy_share, abs=0.04)
