"""Controllers and `random` in `eval`, `record` and video."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from rltrain.envs.vector.interface import episode_seed
from rltrain.runtime.seeds import Seeds
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from rltrain.spaces.raw import checked_action, raw_observation, uniform_actions
from rltrain.training.evaluator import evaluation_starts
from tests.controllers.naming import OWN, PENDULUM, WORKSHOP, own, scores
from tests.controllers.own import Integrator
from tests.feature_envs import ACTIONS, PARTS
from tests.helpers import NO_TRIAL, QUICK, info, mixed

PLAIN = [space for space in PARTS.values() if space.is_np_flattenable]  # sets have their own test
LEAVES = st.sampled_from([*PLAIN, spaces.Box(-9, 9, (1,), np.int8)])


def nested(leaves):
    def around(inner):
        dicts = st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
        return dicts | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, around, max_leaves=4)


@given(nested(LEAVES))
def test_a_controller_gets_the_observation_that_the_env_gave(space):
    space.seed(0)
    obs, observations = space.sample(), describe_observations(space, print)
    row = {key: rows[0, ...] for key, rows in observations.flatten(obs).items()}
    assert data_equivalence(raw_observation(observations.parts, row, None), obs, exact=True)


@given(nested(st.sampled_from([space for space, _ in ACTIONS.values()])))
def test_the_env_gets_the_action_that_the_controller_gave(space):
    space.seed(0)
    action, actions = space.sample(), describe_actions(space)
    (given_back,) = actions.for_envs(checked_action(actions, action, None)[None])
    assert data_equivalence(given_back, action, exact=True)


def test_random_spans_the_whole_box():
    def drawn(space):
        return uniform_actions(describe_actions(space), np.random.default_rng(0), 4000, None)

    wide = drawn(spaces.Box(np.float32([50, -900]), np.float32([100, 900])))
    np.testing.assert_allclose(wide.mean(0), [75, 0], atol=25)
    np.testing.assert_allclose(wide.std(0), np.array([50, 1800]) / 12**0.5, rtol=0.05)
    values, counts = np.unique(drawn(spaces.Box(-1, 1, (1,), np.int64)), return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    assert counts.min() > 1200


def played_by_hand(seed, episodes):
    env, controller, returns = gym.make("Pendulum-v1", max_episode_steps=9), Integrator(), []
    for start in evaluation_starts(Seeds(seed), episodes, final=True):
        obs, _ = env.reset(seed=episode_seed(start, 31))
        controller.reset()
        returns.append(0.0)
        for _ in range(9):
            obs, reward, *_ = env.step(np.float32(controller.act(obs)))
            returns[-1] += reward
    return np.mean(returns)


@pytest.mark.parametrize("envs", [1, 3])
def test_each_env_has_its_own_instance_which_is_reset(cli, envs):
    words = own("Integrator"), *PENDULUM, "episodes=7", "seed=4", f"env.num_envs={envs}"
    assert scores(cli, *words)["return_mean"] == pytest.approx(played_by_hand(4, 7))


def test_beside_a_run_it_plays_that_runs_env_and_seeds(cli):
    cli(*PENDULUM, *QUICK, "seed=5", "dir=run")
    rows = scores(cli, own("Integrator"), "run", "random", "episodes=3")
    assert [row["dir"] for row in rows] == [own("Integrator"), "run", "random"]
    assert rows[0]["return_mean"] == pytest.approx(played_by_hand(5, 3))
    assert rows[1]["return_mean"] == pytest.approx(info("run")["final_evaluation"]["return_mean"])
    assert "baselines=" in cli("eval", "run", "random", "label=x", expect=2).err


def test_a_controller_beats_random_also_in_a_batched_env_and_as_a_module(cli):
    words = "env=TorchPendulum", "episodes=8", NO_TRIAL
    assert scores(cli, "tests.controllers.own:swing", *words)["return_mean"] > -300
    assert scores(cli, "random", *words)["return_mean"] < -900


def test_masks_and_nested_actions(cli):
    few = "episodes=5", NO_TRIAL
    masked = *mixed("vector", "discrete"), *few  # this env raises on a forbidden action
    assert scores(cli, own("first_allowed"), *masked) != scores(cli, "random", *masked)
    words = WORKSHOP, "env.kwargs.mask=observation", *few
    best = scores(cli, own("workshop"), *words)
    assert (
        best["return_mean"]
        == 3 * best["length_mean"]
        > scores(cli, "random", *words)["return_mean"]
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Raises", "ZeroDivisionError"),
        ("NotANumber", "holds NaN"),
        ("TooLong", "has shape (2,), not (1,)"),
        ("Silent", "should be numeric"),
    ],
)
def test_a_fault_names_the_controller_and_the_step(cli, name, cause):
    error = cli("eval", own(name), *PENDULUM, expect=1).err
    assert cause in error
    assert own(name) in error
    assert "at step 3 in an episode of env 0" in error


def test_a_choice_that_is_not_there_is_refused(cli):
    assert "from 0 to 1" in cli("eval", own("always_three"), "env=CartPole-v1", expect=1).err


def test_an_action_outside_the_box_is_clipped_with_a_notice(cli):
    clipped, inside = (
        cli("eval", own(name), *PENDULUM, "episodes=2") for name in ("TooStrong", "Strongest")
    )
    assert clipped.out == inside.out
    assert clipped.err.count("outside Box(1,) in [-2, 2]") == 1
    assert "outside" not in inside.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["random"], "env=Pendulum-v1"),
        ([str(OWN), *PENDULUM], ".py:NAME"),
        (["./gone.py:control", *PENDULUM], "controller's file"),
        ([own("swng"), *PENDULUM], "Did you mean swing?"),
        ([own("NoAct"), *PENDULUM], "needs a method act"),
        ([own("NeedsAGain"), *PENDULUM], "'gain'"),
        ([own("two_arguments"), *PENDULUM], "has to take one observation"),
        (["random", *PENDULUM, "deterministic=true"], "is for a trained policy"),
    ],
)
def test_bad_input(cli, words, cause):
    assert cause in cli("eval", *words, expect=2).err


def test_a_controller_is_recorded(cli):
    minari = pytest.importorskip("minari")
    cli("record", own("Integrator"), "out=data", *PENDULUM, "episodes=3")
    episodes = list(minari.MinariDataset("data/data").iterate_episodes())
    assert len(episodes) == 3
    for episode in episodes:
        expected = np.tanh(episode.observations[:-1, 1].cumsum())
        np.testing.assert_allclose(episode.actions[:, 0], expected, atol=1e-5)


def test_a_controller_is_filmed(cli):
    av = pytest.importorskip("av")
    cli("eval", own("swing"), *PENDULUM, "episodes=1", "video=true")
    with av.open(str(Path("swing.mp4"))) as video:
        assert len(list(video.decode(video=0))) == 10
