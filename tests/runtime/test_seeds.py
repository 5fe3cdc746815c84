from collections import defaultdict

import gymnasium as gym

from tests.helpers import QUICK


def test_no_two_envs_of_runs_or_their_evaluations_share_a_seed(cli, monkeypatch):
    envs_by_seed, reset = defaultdict(set), gym.Env.reset

    def spy(env, *, seed=None, options=None):
        if seed > 10:  # the small ones only look at an env, and start no episode that counts
            envs_by_seed[seed].add(env)
        return reset(env, seed=seed, options=options)

    monkeypatch.setattr(gym.Env, "reset", spy)
    for seed in (0, 1):
        cli("env=CartPole-v1", *QUICK, f"seed={seed}", "eval.every=64", "eval.final_episodes=2")
    assert len(envs_by_seed) > 2 * (2 + 2 + 2)  # training, periodic and final
    assert all(len(envs) == 1 for envs in envs_by_seed.values())
