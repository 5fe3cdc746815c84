"""Reading data sets, and the batches that come of them."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrain.datasets import contents
from rltrain.datasets.loading import load_data
from rltrain.datasets.steps import RecordedSteps
from rltrain.envs.making import make_envs
from rltrain.envs.wrappers.observations import history_parts
from rltrain.errors import BadInput
from rltrain.runtime.transfer import HOST
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from tests.datasets.envs import at_random, play
from tests.feature_envs import Mixed
from tests.helpers import BRIEF, compose, info, mixed, small

PENDULUM = gym.make("Pendulum-v1", max_episode_steps=5)
SPACES = (
    describe_observations(PENDULUM.observation_space, print),
    describe_actions(PENDULUM.action_space),
)


def load(arrays, spaces=SPACES, notify=pytest.fail):
    np.savez("data.npz", **{name: x for name, x in arrays.items() if x is not None})
    return load_data("data.npz", *spaces, notify)


@given(
    episodes=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=4),
    n_step=st.integers(1, 4),
    frames=st.integers(1, 3),
    has_next=st.booleans(),
)
def test_batches_match_a_list_of_episodes(episodes, n_step, frames, has_next):
    columns, expected = [], []
    for number, (length, terminates) in enumerate(episodes):
        seen = [100.0 * number + t for t in range(length + 1)]
        for t in range(length):
            flags = t == length - 1 and terminates, t == length - 1 and not terminates
            columns.append(([seen[t]] * 3, [t / 4], seen[t] + 0.5, *flags, [seen[t + 1]] * 3))
        if not has_next:  # the last observation is unknown
            seen = seen[:-1] + seen[-2:-1] * terminates
        for t in range(len(seen) - 1):
            end = min(t + n_step, len(seen) - 1)
            reward = sum(0.5**k * (seen[t + k] + 0.5) for k in range(end - t))
            discount = 0.0 if terminates and end == length else 0.5 ** (end - t)
            stacks = [[seen[max(u - k, 0)] for k in reversed(range(frames))] for u in (t, end)]
            before = (t - 1) / 4 if t else 0.0
            expected.append([*stacks[0], *stacks[1], t / 4, reward, discount, t == 0, before])
    names = "observations", "actions", "rewards", "terminals", "timeouts", "next_observations"
    arrays = dict(zip(names if has_next else names[:-1], zip(*columns, strict=True), strict=False))
    stacked = SPACES[0].parts["obs"].model_copy(update={"shape": [frames, 3], "stack": frames})
    observations = SPACES[0].plus(
        {"obs": stacked} | history_parts(["@start", "@action"], SPACES[1])
    )
    if not expected:
        with pytest.raises(BadInput, match="no step has a next observation"):
            load(arrays, (observations, SPACES[1]))
        return
    data = load(arrays, (observations, SPACES[1]))
    assert data.mean_return == sum(arrays["rewards"]) / len(episodes)
    steps = RecordedSteps(data, observations, torch.from_numpy(data.actions), HOST)
    batch = steps.transitions(torch.arange(steps.count), torch.tensor(0.5), n_step)
    found = [batch.obs["obs"][..., 0], batch.next_obs["obs"][..., 0], batch.sample, batch.reward]
    found += [batch.discount, batch.obs["@start"], batch.obs["@action"]]
    np.testing.assert_allclose(torch.column_stack(found), expected)


def test_the_data_gives_the_observations_that_the_envs_give():
    words = *mixed("image grid pair bits", "multi"), "env.num_envs=1", "env.frame_stack=3"
    envs = make_envs(compose(*words).run.env, HOST, ["@start", "@action", "@reward"])
    env = Mixed(("image", "grid", "pair", "bits"), "multi", "info")

    def first_allowed(obs, info):
        choices = np.reshape([own.argmax() for own in env.allowed], (2, 2))
        return (choices + env.action_space.start).astype(np.int32)

    data = load(play(env, first_allowed, 3), (envs.observations, envs.actions), print)
    steps = RecordedSteps(data, envs.observations, torch.from_numpy(data.actions), HOST)
    for step, episode in enumerate(data.episode_of_steps().tolist()):
        obs = envs.reset([episode]) if steps.age[step] == 0 else obs  # noqa: F821
        np.testing.assert_equal(
            {k: x.numpy() for k, x in steps.observe(torch.tensor([step])).items()}, obs
        )
        obs = envs.step(data.actions[step : step + 1].astype(int)).obs
    envs.close()


def changed(name, row, value):
    def change(arrays):
        arrays[name][row] = value

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (changed("actions", 7, 2.5), r"action is outside the env's Box\(1,\) in \[-2, 2\]: row 7"),
        (changed("observations", 3, np.nan), "observation is NaN or infinite: row 3"),
        (changed("rewards", 2, 1e300), "rewards is NaN or infinite: row 2"),
        (lambda x: x.update(observations=x["observations"][:, :2]), r"shape \(2,\), but"),
        (lambda x: x.update(actions=x["actions"][1:]), "9 rows, but should have 10"),
        (lambda x: x.update(timeouts=None, next_observations=None), "where each episode ends"),
        (lambda x: x.update(terminals=None, dones=[0]), "lacks terminals"),
        (lambda x: x.update(terminals=np.full(10, 0.99)), "not a whole number from 0 to 1"),
        (lambda x: x.update(observations=np.array([{}] * 10)), "observations cannot be read"),
    ],
)
def test_faulty_data_is_refused_with_the_cause(change, cause):
    arrays = at_random(PENDULUM, 2)
    change(arrays)
    with pytest.raises(BadInput, match=cause):
        load(arrays)


def test_unmarked_ends_are_found_and_large_data_is_refused(monkeypatch):
    arrays, notices = at_random(PENDULUM, 3) | {"timeouts": None}, []
    data = load(arrays, notify=notices.append)
    assert (data.lengths.tolist(), data.terminated.any()) == ([5, 5, 5], False)
    assert notices[0].startswith("3 of the data's episodes end without")
    monkeypatch.setattr(contents, "free_memory", lambda: 1000)
    with pytest.raises(BadInput, match=r"holds 0\.001\d* MB"):
        load(arrays)


def test_it_trains_on_what_minaris_collector_writes_and_needs_no_env(cli, monkeypatch):
    minari = pytest.importorskip("minari")
    pytest.importorskip("jax")  # the collector needs it
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("store").resolve()))
    env = minari.DataCollector(Mixed(("vector", "pair"), "discrete", "none"))
    arrays = play(env, lambda obs, info: np.int64(obs["pair"][0]), 6)
    with pytest.warns(UserWarning, match="None"):
        env.create_dataset("lab/mixed-v0")
    words = *small("algo=bc"), "data=lab/mixed-v0", *BRIEF, "algo.lr=0.03"
    summary = (
        f"6 episodes, {len(arrays['rewards'])} steps, mean return {arrays['rewards'].sum() / 6:.5g}"
    )
    assert summary in cli(*words, "eval.episodes=0", "dir=run").err
    assert info("run")["step"] == 96
    cli("eval", "run", *mixed("vector pair", "discrete", "none"), "episodes=1")


def test_a_minari_file_cannot_make_us_import_its_env(cli):
    pytest.importorskip("minari")
    pytest.importorskip("h5py")
    cli(
        *small("env=Pendulum-v1", "env.max_episode_steps=4"),
        "steps=32",
        "eval.episodes=0",
        "dir=run",
    )
    cli("record", "run", "out=mine", "episodes=2")
    file = Path("mine/data/metadata.json")
    metadata = json.loads(file.read_text())
    metadata["env_spec"] = metadata["env_spec"].replace("gymnasium.envs.classic_control", "gone")
    file.write_text(json.dumps(metadata))
    words = *small("algo=iql"), "data=mine", "steps=4", "eval.episodes=0"
    assert "2 episodes, 8 steps" in cli(*words, "env=gone:NotInstalled-v0").err
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    assert "does not state its spaces" in cli(*words, expect=2).err
    assert "minari download" in cli(*words, "data=lab/other-v0", expect=2).err
