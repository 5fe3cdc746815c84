import gymnasium as gym

from tests.helpers import QUICK


def test_runs_and_their_evaluations_share_no_env_seed(cli, monkeypatch):
    seen = []
    reset = gym.Env.reset

    def spy(env, *, seed=None, options=None):
        if seed is not None:
            seen.append(seed)
        return reset(env, seed=seed, options=options)

    monkeypatch.setattr(gym.Env, "reset", spy)
    for seed in (0, 1):
        cli("env=CartPole-v1", *QUICK, f"seed={seed}", "eval.every=64", "eval.final_episodes=2")
    assert len(seen) == len(set(seen)) == 2 * (2 + 2 + 2)  # training, periodic and final
