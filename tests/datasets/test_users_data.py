"""Data with the traits of users' own files."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import rltrain
from rltrain.datasets.loading import load_data
from rltrain.errors import BadInput
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from rltrain.training import learner
from tests.datasets.envs import Dose, at_random, named, play
from tests.helpers import info, small

STEPS = np.arange(20)
LAST, NEVER = STEPS % 5 == 4, STEPS < 0
PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=5"
TINY = "data=data.npz", "steps=4", "eval.episodes=0", "device.compile=false"


def ends(*steps):
    return np.isin(STEPS, steps)


def save(**changes):
    noise = np.random.default_rng(0)
    arrays = {
        "observations": noise.uniform(-1, 1, (20, 3)),
        "actions": noise.uniform(-1, 1.5, (20, 1)),
        "rewards": noise.random(20),
        "terminals": NEVER,
        "timeouts": LAST,
    }
    arrays = {name: x for name, x in (arrays | changes).items() if x is not None}
    np.savez("data.npz", **arrays)
    return arrays


@pytest.fixture
def read(build, monkeypatch, capsys):
    """The episodes as a run has read them, and what it said."""
    found, data_of = [], learner.data_of
    monkeypatch.setattr(learner, "data_of", lambda *x: found.append(data_of(*x)) or found[-1])

    def read(*words, algo="bc"):
        build(f"algo={algo}", *TINY, *words)
        return found[-1], " ".join(capsys.readouterr().err.split())

    return read


STILL = {"observations": np.zeros((20, 3)), "next_observations": np.zeros((20, 3))}


@pytest.mark.parametrize(
    ("terminals", "timeouts", "terminated", "notice"),
    [
        (LAST, LAST, [0, 0, 0, 0], "4 of the data's episodes end with terminals and timeouts"),
        (ends(4, 6, 11, 16, 19), ends(4, 11, 16), [0, 1, 0, 0, 1], "bootstrap"),
        (ends(4, 6, 11, 16, 19), ends(4, 6, 11, 16, 19), [0, 1, 0, 0, 1], "count as terminated"),
        (ends(4, 6, 11, 16, 19), None, [0, 1, 0, 0, 1], "at the env's time limit"),
        (LAST, NEVER, [1, 1, 1, 1], None),
    ],
)
def test_a_time_out_bootstraps_although_terminals_marks_it(
    read, terminals, timeouts, terminated, notice
):
    save(**STILL, terminals=terminals, timeouts=timeouts)
    data, said = read(*PENDULUM)
    assert data.terminated.tolist() == terminated
    assert notice in said if notice else "episodes end" not in said


def test_a_run_from_before_these_checks_resumes_on_its_data_as_it_read_it(cli):
    save(observations=np.full((20, 3), 100.0), terminals=LAST)
    cli(*small("algo=bc"), *PENDULUM, *TINY, "check_data=false", "dir=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["check_data"]
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    assert "4 episodes, 20 steps" in cli("resume", "run", "steps=8").err


@pytest.mark.parametrize("names", [("terminations", "truncations"), ("terminated", "truncated")])
def test_gymnasiums_names_are_read_and_unused_arrays_are_named(read, names):
    flags = dict(zip(names, (ends(4), ends(9, 14, 19)), strict=True))
    save(terminals=None, timeouts=None, **flags, costs=STEPS, action_masks=np.ones((20, 2)))
    data, said = read(*PENDULUM)
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([5, 4, 4, 4], [1, 0, 0, 0])
    assert "not used: costs, action_masks." in said


@pytest.mark.parametrize("algo", ["iql", "sac"])
@pytest.mark.parametrize("scale", [100, [1, 1, 180]])
def test_observations_in_other_units_are_refused(read, algo, scale):
    save(observations=save()["observations"] * scale)
    with pytest.raises(BadInput, match="% of the observations lie far outside"):
        read(*PENDULUM, algo=algo)


def test_observations_may_leave_the_box_a_little_or_as_the_envs_own_do(read):
    save(observations=np.full((20, 3), 1.2))
    assert "outside" not in read(*PENDULUM)[1]
    save(observations=np.where(STEPS[:, None] < 5, 50, np.zeros(3)))
    assert "25% of the observations lie far outside" in read(*PENDULUM)[1]
    save(observations=np.full((20, 1), 30.0), actions=np.full((20, 1), 50.0))
    assert "outside" not in read(named("Dose"), "env.kwargs.unit=100")[1]


def test_episodes_that_outlast_the_time_limit_are_refused_unless_they_are_shown_to_go_on(read):
    np.savez("data.npz", **(arrays := at_random(gym.make("Pendulum-v1", max_episode_steps=201), 1)))
    assert "time limit of 200 steps, the longest 201" in read("env=Pendulum-v1")[1]
    del arrays["next_observations"]
    np.savez("data.npz", **arrays)
    with pytest.raises(BadInput, match="run together"):
        read("env=Pendulum-v1")
    assert "time limit" not in read("env=Pendulum-v1", "env.max_episode_steps=201")[1]


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Discrete(4), np.eye(4)[STEPS % 4]),
        (spaces.Discrete(2), np.full((20, 2), 0.5)),
        (spaces.MultiDiscrete([2, 3]), np.tile([0, 1, 1, 0, 0], (20, 1))),
    ],
)
def test_one_hot_actions_are_called_so(space, actions):
    save(actions=actions)
    observations = describe_observations(spaces.Box(-1, 1, (3,)), print)
    with pytest.raises(BadInput, match=r"one-hot.*argmax"):
        load_data("data.npz", observations, describe_actions(space), print)


def test_arrays_by_episode_get_advice_that_works(read):
    arrays = save(**{name: x.reshape(4, 5, *x.shape[1:]) for name, x in save().items()})
    with pytest.raises(BadInput, match=r"\[episodes, steps\].*x.reshape\(-1, \*x.shape\[2:\]\)"):
        read(*PENDULUM)
    save(**{name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()})
    assert read(*PENDULUM)[0].lengths.tolist() == [4] * 4


def test_a_damaged_byte_is_refused_or_changes_nothing():
    np.savez_compressed("data.npz", **save())
    env, whole = gym.make("Pendulum-v1"), Path("data.npz").read_bytes()
    own = describe_observations(env.observation_space, print), describe_actions(env.action_space)
    digests, refused = {load_data("data.npz", *own, print).digest()}, 0
    for place in range(0, len(whole), 3):
        Path("data.npz").write_bytes(
            whole[:place] + bytes([whole[place] ^ 85]) + whole[place + 1 :]
        )
        try:
            digests.add(load_data("data.npz", *own, print).digest())
        except BadInput:
            refused += 1
    assert len(digests) == 1
    assert refused > len(whole) / 6


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_an_npz_file_needs_no_env_and_its_policy_plays_in_one(cli, env):
    arrays = at_random(gym.make(env, max_episode_steps=5), 4)
    np.savez("data.npz", **arrays)
    cli(*small("algo=iql"), *TINY, "dir=run")
    action = rltrain.load("run").act(arrays["observations"][0])
    assert arrays["actions"].min() <= action <= arrays["actions"].max()
    cli("eval", "run", f"env={env}", "episodes=1", "length_cap=3")


def test_a_policy_without_an_env_does_not_play_in_one_with_narrower_actions(cli):
    save(actions=np.linspace(-3, 1, 20))
    cli(*small("algo=bc"), *TINY, "dir=run")
    assert "Name one with env=" in cli("eval", "run", expect=2).err
    assert "same spaces" in cli("eval", "run", "env=Pendulum-v1", expect=2).err


@pytest.mark.parametrize(
    ("actions", "cause"), [(np.eye(2)[STEPS % 2], "one-hot"), (STEPS % 2.0, "astype")]
)
def test_without_an_env_ambiguous_actions_are_refused(cli, actions, cause):
    save(actions=actions)
    assert cause in cli(*small("algo=bc"), *TINY, expect=2).err


@pytest.mark.parametrize(
    ("rewards", "terminals", "vary"),
    [
        (NEVER, ends(1, 19), False),
        (~NEVER, NEVER, False),
        (~NEVER, LAST, False),
        (LAST, LAST, False),  # each episode is a success
        (~NEVER, ends(1, 4, 9, 14, 19), True),  # it pays to go on
        (ends(4), LAST, True),
    ],
)
def test_td3_bc_refuses_rewards_that_never_vary(read, rewards, terminals, vary):
    save(**STILL, rewards=rewards, terminals=terminals, timeouts=LAST & ~terminals)
    with nullcontext() if vary else pytest.raises(BadInput, match=r"never vary.*algo=bc"):
        read("env=Pendulum-v1", algo="td3_bc")


def test_td3_bc_imitates_where_the_rewards_are_rounding_errors(cli):
    arrays = play(Dose(), lambda obs, info: 20 + 60 * obs, 30)
    np.savez("data.npz", **arrays | {"rewards": -1e-6 * np.random.default_rng(0).random(300)})
    words = named("Dose"), "data=data.npz", "steps=1500", "algo.lr=3e-3", "algo.rollout_steps=100"
    cli(*small("algo=td3_bc"), *words, "eval.every=0", "eval.final_episodes=5", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > -10  # an error of 1 in a dose of 50


def minari_set(env, episodes, **metadata):
    """As Minari writes a data set by default, with its images as JPEG."""
    minari = pytest.importorskip("minari")
    pytest.importorskip("h5py")
    storage = minari.dataset.minari_storage.MinariStorage.new(
        Path("set").resolve(), env.observation_space, env.action_space, env.spec
    )
    storage.update_episodes(minari.data_collector.EpisodeBuffer(**each) for each in episodes)
    file = Path("set/metadata.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | metadata))


def test_raw_atari_screens_become_the_frames_that_the_env_shows(read):
    ale_py = pytest.importorskip("ale_py")
    env = gym.make("ALE/Breakout-v5", repeat_action_probability=0)
    screens = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(4))]
    flags = {"terminations": np.zeros(4, bool), "truncations": np.arange(4) == 3}
    steps = {"actions": np.zeros(4, int), "rewards": np.full(4, 7.0), **flags}
    minari_set(env, [{"observations": np.array(screens), **steps}])
    data, _ = read("env=ALE/Breakout-v5", "data=set")
    native = ale_py.AtariVectorEnv("breakout", 1, noop_max=0, use_fire_reset=False)
    native.reset(seed=0)
    shown = native.step(np.zeros(1, int))[0][0, -1].astype(int)
    assert np.abs(data.obs["obs"][1] - shown).mean() < 1.5 < shown.mean() / 10
    assert data.rewards.tolist() == [1] * 4
    with pytest.raises(BadInput, match=r"Add env.kwargs.frameskip=4"):
        read("env=ALE/Breakout-v5", "env.kwargs.frameskip=2", "data=set")


def test_a_missing_pyarrow_gets_its_own_install_command(cli, monkeypatch):
    minari_set(gym.make("Pendulum-v1"), [], data_format="arrow")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "minari.dataset._storages.arrow_storage", raising=False)
    said = cli(*small("algo=bc"), *TINY, "data=set", expect=2).err
    assert said.strip().endswith("pip install pyarrow")
