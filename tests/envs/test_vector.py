import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rltrain.envs.vector.interface import NEXT_EPISODE, episode_seed
from rltrain.errors import BadInput
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from tests.helpers import serial
from tests.toy_envs import Constant, Counter, Reporter, Signpost


def test_the_last_observation_survives_an_env_that_reuses_its_buffer():
    envs = serial([Counter(terminate_after=2), Counter()])
    envs.reset([0, 1])
    envs.step(np.zeros(2))
    outcome = envs.step(np.zeros(2))
    assert outcome.next_obs["obs"].tolist() == [[2], [2]]
    assert outcome.obs["obs"].tolist() == [[0], [2]]
    assert outcome.terminated.tolist() == [True, False]
    assert list(outcome.last_infos) == [0]


def test_it_matches_gymnasiums_same_step_vector():
    class Reseeding(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.key = self.key + NEXT_EPISODE if seed is None else seed
            return self.env.reset(seed=episode_seed(self.key, bits=31))

    def make():
        return gym.make("CartPole-v1", max_episode_steps=15)

    makers = [lambda: Reseeding(make())] * 3
    theirs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    ours = serial([make() for _ in range(3)])
    np.testing.assert_array_equal(ours.reset([4, 5, 6])["obs"], theirs.reset(seed=[4, 5, 6])[0])
    ends = np.zeros(2)
    for actions in np.random.default_rng(0).integers(2, size=(200, 3)):
        outcome = ours.step(actions)
        *expected, infos = theirs.step(actions)
        actual = [outcome.obs["obs"], outcome.reward, outcome.terminated, outcome.truncated]
        np.testing.assert_equal(actual, expected)
        for env in outcome.last_infos:
            np.testing.assert_array_equal(outcome.next_obs["obs"][env], infos["final_obs"][env])
        ends += outcome.terminated.sum(), outcome.truncated.sum()
    assert ends.all()


def test_a_first_integer_cost_does_not_round_later_ones():
    envs = serial([Reporter()])
    envs.reset([0])
    assert [envs.step(np.zeros(1)).cost[0] for _ in range(3)] == [0, 0.5, 0.25]


def test_nested_observations_are_flat_and_text_is_dropped_with_a_notice():
    notices = []
    obs = serial([Signpost()], notify=notices.append).reset([0])
    assert {key: rows.dtype for key, rows in obs.items()} == {"sign": "i8", "panel.dial": "f4"}
    assert "'hint' is text" in notices[0]


def test_an_observation_of_the_wrong_shape_is_refused():
    env = Constant()
    env.observation_space = spaces.Box(-1, 1, (3,))
    with pytest.raises(BadInput, match=r"shape \(1,\), but its space has shape \(3,\)"):
        serial([env]).reset([0])


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Sequence(spaces.Sequence(spaces.Discrete(2))), "is a Sequence space"),
        (spaces.Text(3), "no numeric part"),
        (spaces.Dict({"a.b": spaces.Discrete(2), "a": spaces.Dict(b=spaces.Discrete(2))}), "a.b"),
    ],
)
def test_unsupported_observations_are_refused(space, cause):
    with pytest.raises(BadInput, match=cause):
        describe_observations(space, print)


def test_unsupported_actions_are_refused():
    with pytest.raises(BadInput, match="Use Box, Discrete"):
        describe_actions(spaces.Sequence(spaces.Discrete(2)))
