from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

from rltrain.envs.making import make_envs
from rltrain.envs.vector.interface import random_actions
from tests.helpers import compose, info

TINY = "env.num_envs=2", "algo.rollout_steps=8", "algo.batch_size=8", "network.cnn_features=8"


def make(*words):
    return closing(make_envs(compose(*words, "env.num_envs=1").run.env, torch.device("cpu")))


def test_a_game_is_one_episode_with_its_own_score_but_training_sees_lives_and_signs():
    outcomes, generator = [], np.random.default_rng(0)
    with make("env=ALE/SpaceInvaders-v5") as envs:
        obs = envs.reset([2**32 - 1])
        while not (outcomes and outcomes[-1].last_infos):
            outcomes.append(envs.step(random_actions(envs, obs, generator)))
            np.testing.assert_array_equal(outcomes[-1].next_obs["obs"][:, :3], obs["obs"][:, 1:])
            obs = outcomes[-1].obs
    assert (obs["obs"].shape, obs["obs"].dtype) == ((1, 4, 84, 84), np.uint8)
    assert sum(outcome.terminated[0] for outcome in outcomes) == 3
    assert max(outcome.reward[0] for outcome in outcomes) >= 5
    assert all(outcome.training_reward == (outcome.reward > 0) for outcome in outcomes)
    assert not np.array_equal(outcomes[-1].next_obs["obs"], obs["obs"])


@pytest.mark.parametrize(("env", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_both_ids_take_four_frames_for_each_action(env, sticky):
    with make(f"env={env}", "env.max_episode_steps=50", "env.kwargs.noop_max=0") as envs:
        envs.reset([0])
        native = envs.parts[0][1].env
        frames = [native.step(np.zeros(1, int))[-1]["episode_frame_number"][0] for _ in range(2)]
        ends = [bool(envs.step(np.zeros(1)).truncated) for _ in range(60)]
    assert frames[1] - frames[0] == 4
    assert ends.index(True) in range(44, 49)
    assert envs.parts[0][1].options.repeat_action_probability == sticky


def lives_left(*words):
    """In games of Breakout in which the policy never presses anything."""
    options = compose("env=ALE/Breakout-v5", "env.num_envs=2", *words).run.env
    with closing(make_envs(options, torch.device("cpu"))) as envs:
        envs.reset([5, 7])  # here sticky actions swallow ale-py's own press at the start
        lost = sum(envs.step(np.zeros(2)).terminated.astype(int) for _ in range(150))
    return (5 - lost).clip(0).tolist()


def test_a_policy_that_never_fires_still_gets_every_ball():
    assert lives_left() == [0, 0]
    assert lives_left("env.kwargs.use_fire_reset=false") == [5, 5]


@pytest.mark.parametrize(
    ("game", "steps"),
    [("BreakoutNoFrameskip-v4", 220), ("ALE/Pong-v5", 25), ("MsPacmanNoFrameskip-v4", 90)],
)
def test_the_frames_can_be_those_of_sb3(game, steps):
    pytest.importorskip("cv2")
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    from stable_baselines3.common.vec_env import VecFrameStack

    with make(f"env={game}", "env.kwargs.sb3_frame_skip=4") as envs:
        theirs = VecFrameStack(env_util.make_atari_env(game, seed=3), 4)
        seen, obs = theirs.reset(), envs.reset([3])
        presses, ends = [0, 0] if "MsPacman" not in game else [], 0
        for step in range(steps):
            for _ in presses:  # SB3 hides these steps
                obs = envs.step(np.array([3])).obs
            np.testing.assert_array_equal(obs["obs"][0], seen[0].transpose(2, 0, 1))
            action = np.array([step // 5 % 4])
            outcome, (seen, reward, done, infos) = envs.step(action), theirs.step(action)
            assert (outcome.training_reward, outcome.terminated) == (reward, done)
            obs, ends = outcome.obs, ends + done[0]
            presses = [0] * (2 if "episode" in infos[0] else 3) if done else []
    assert ends > 5 or "Breakout" not in game


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_game_trains_from_its_preset_and_resumes_with_new_episodes(cli, algo):
    own = ["algo.epochs=1"] if algo == "ppo" else ["algo.warmup_steps=8"]
    words = "steps=16", "eval.episodes=0", "dir=run"
    banner = cli(f"algo={algo}", "env=PongNoFrameskip-v4", *TINY, *own, *words).err
    assert f"{algo}/atari" in banner
    assert algo == "ppo" or "16 steps, 0.17 MB" in banner
    assert "not exactly" in cli("resume", "run", "steps=32").err
    assert "ale-py" in info("run")["resumes"][0]["why_not"]


def test_an_unknown_setting_is_refused(cli):
    assert (
        "Did you mean env.kwargs.noop_max"
        in cli("env=ALE/Pong-v5", "env.kwargs.noopmax=1", expect=2).err
    )


@pytest.mark.slow
def test_every_game_starts():
    make("env=ALE/Pong-v5").thing.close()  # registers the ids
    games = [name for name in gym.registry if name.startswith("ALE/")]
    assert len(games) > 100
    for game in games:
        with make(f"env={game}") as envs:
            envs.reset([0])
            assert envs.step(np.zeros(1)).obs["obs"].shape == (1, 4, 84, 84)
