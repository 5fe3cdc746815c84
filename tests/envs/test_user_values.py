"""Masks of odd numbers, bounds that are placeholders, lists for tuples, and padded stacks."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

import rltrain
from rltrain.envs.checks import trials
from rltrain.envs.checks.traits import EnvTraits
from rltrain.envs.making import make_envs
from rltrain.envs.vector.interface import episode_seed
from rltrain.envs.wrappers.action_scale import scaled
from rltrain.errors import BadInput
from rltrain.networks.heads import Bounds
from rltrain.reports.env_check import check_env
from rltrain.spaces.actions import describe_actions
from tests.helpers import ROOT, compose, mixed, small

UNSCORED = "steps=64", "eval.episodes=0"


def odd(name, **kwargs):
    words = (f"env.kwargs.{key}={value}" for key, value in kwargs.items())
    return f"env={ROOT / 'tests' / 'envs' / 'odd_envs.py'}:{name}", *words


def make(*words):
    return closing(make_envs(compose(*words, "env.num_envs=1").run.env, torch.device("cpu")))


@pytest.mark.parametrize("name", ["Masked", "masked_batch"])
@pytest.mark.parametrize("where", ["obs", "info", "method"])
@pytest.mark.parametrize(("forbidden", "after"), [("-inf", 0), (-1e9, 2), ("inf", 2), ("nan", 2)])
def test_a_mask_of_other_numbers_is_refused(name, where, forbidden, after):
    def play(forbidden):
        with make(*odd(name, where=where, forbidden=forbidden, after=after)) as envs:
            envs.reset([0])
            return [envs.step(np.zeros(1)).obs["@mask"].tolist() for _ in range(3)]

    assert play(0) == [[[True, True, False]]] * 3
    with pytest.raises(BadInput, match=f"^The action mask holds {float(forbidden)}"):
        play(forbidden)


@pytest.mark.parametrize("name", ["Masked", "masked_batch"])
@pytest.mark.parametrize("where", ["obs", "info", "method"])
@pytest.mark.parametrize(("allowed", "dtype"), [(3, "int64"), (255, "uint8"), (0.5, "float32")])
def test_any_positive_number_in_a_mask_allows(name, where, allowed, dtype):
    with make(*odd(name, where=where, forbidden=0, allowed=allowed, dtype=dtype)) as envs:
        envs.reset([0])
        assert envs.step(np.zeros(1)).obs["@mask"].tolist() == [[True, True, False]]


@pytest.mark.parametrize(
    "env",
    [
        odd("Masked", where="method", forbidden="-inf"),
        odd("AddedNim", mask="info"),
        odd("AddedNim", mask="obs"),
        odd("FloatBoard", forbidden=-1.0),
    ],
)
def test_training_refuses_such_a_mask(cli, env):
    assert "The action mask holds" in cli(*small(*env), *UNSCORED, expect=2).err


def test_the_check_refuses_such_a_mask_and_notes_loose_bounds(cli, monkeypatch):
    monkeypatch.setattr(trials, "traits_of", lambda *_: EnvTraits())  # which starts a process
    added = odd("Masked", where="method", forbidden="-inf")
    assert "The action mask holds" in cli("check", *added, expect=2).err
    assert "env.action_scale=1" in check_env(compose(*odd("Loose")).run.env).notes[0]


def test_a_compiled_round_refuses_such_a_mask(build):
    def collect(forbidden):
        built = build(*odd("FloatBoard", forbidden=forbidden))
        built.compiler.programs[:] = [p for p in built.compiler.programs if "play_steps" in p.name]
        built.compiler.compile()
        assert built.compiler.checks == {"FusedCollector.play_steps": "passed"}
        built.trainer.collector.collect()

    collect(0.0)
    with pytest.raises(BadInput, match="The action mask holds"):
        collect(-1.0)


def test_a_loaded_policy_and_a_data_set_refuse_such_a_mask(cli):
    env, added = odd("Masked", where="method", forbidden=0), np.float32([0, 0, -1e9])
    cli(*small(*env), *UNSCORED, "dir=run")
    with pytest.raises(BadInput, match="The action mask holds"):
        rltrain.load("run").act([0.0], action_mask=added)
    steps = {"observations": np.zeros((4, 1)), "actions": [2] * 4, "rewards": np.zeros(4)}
    np.savez(
        "data.npz", **steps, terminals=[True] * 4, timeouts=[False] * 4, action_masks=[added] * 4
    )
    assert "The action mask holds" in cli("algo=bc", *env, "data=data.npz", expect=2).err


def test_loose_bounds_get_a_note_whose_key_mends_them(cli):
    words = *small(*odd("Loose")), "algo.lr=2e-2", "eval.episodes=0"
    assert "env.action_scale=1" in cli(*words, "dir=loose", "steps=32").err
    assert (
        "env.action_scale=1."
        not in cli(*words, "dir=scaled", "env.action_scale=1", "steps=640").err
    )
    assert rltrain.load("scaled").act([0.0]) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("low", "high", "size", "is_noted"),
    [
        (-9, 9, 6, True),
        (-5, 5, 1, True),
        (-2.5, 2.5, 8, True),
        (0.01, 100, 2, True),
        (-3, 3, 1, False),  # InvertedPendulum
        (-2, 2, 7, False),  # Pusher
        (-1, 1, 300, False),
        (280, 320, 1, False),
        (-np.inf, np.inf, 6, False),
    ],
)
def test_which_bounds_are_loose(low, high, size, is_noted):
    actions, notes = describe_actions(gym.spaces.Box(low, high, (size,))), []
    scaled(actions, None, notes.append)
    assert len(notes) == is_noted
    if is_noted:
        assert Bounds(scaled(actions, 1, notes.append))(torch.ones(size)).tolist() == [1] * size


def test_an_action_scale_that_cannot_hold_is_refused(cli):
    assert "is for a Box" in cli("env=CartPole-v1", "env.action_scale=1", expect=2).err
    steps = {"observations": np.zeros((4, 1)), "actions": np.full((4, 1), 2.0)}
    np.savez("data.npz", **steps, rewards=np.arange(4), terminals=[True] * 4, timeouts=[False] * 4)
    words = "algo=bc", *odd("Loose"), "data=data.npz", "env.action_scale=1"
    assert "as large as 2" in cli(*words, expect=2).err


@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        ("gymnasium.wrappers.ResizeObservation,shape:[4,5]", [4, 5, 3]),
        ("gymnasium.wrappers.ReshapeObservation,shape:[48,3]", [48, 3]),
        ("gymnasium.wrappers.RescaleAction,min_action:[-1,-2],max_action:[1,2]", [8, 6, 3]),
        (f"{odd('Undeclared')[0][4:]},sides:[2,2]", [2, 2, 3]),
    ],
)
def test_a_list_serves_where_a_tuple_or_an_array_is_wanted(wrapper, shape):
    if "Resize" in wrapper:
        pytest.importorskip("cv2")
    target, _, arguments = wrapper.partition(",")
    env = odd("Picture", start="[1,2]", path="[1,2]")
    with make(*env, f"env.wrappers=[{{_target_:'{target}',{arguments}}}]") as envs:
        assert envs.observations.parts["obs"].shape == shape


@pytest.mark.parametrize(
    ("padding", "theirs"), [("zero", "zero"), ("{obs:[0.5,0.25,2]}", np.float32([0.5, 0.25, 2]))]
)
def test_a_stack_is_padded_as_gymnasiums_is(padding, theirs):
    single = gym.make("Pendulum-v1")
    stacked = gym.wrappers.FrameStackObservation(single, 3, padding_type=theirs)
    words = "env.frame_stack=3", f"env.frame_padding={padding}", "env.max_episode_steps=2"
    with make("env=Pendulum-v1", *words) as envs:
        first = stacked.reset(seed=episode_seed(4, 31))[0]
        np.testing.assert_array_equal(envs.reset([4])["obs"][0], first)
        np.testing.assert_array_equal(
            envs.step(np.zeros((1, 1))).obs["obs"][0], stacked.step([0])[0]
        )
        np.testing.assert_array_equal(envs.step(np.zeros((1, 1))).obs["obs"][0, :2], first[:2])


def test_padding_that_cannot_apply_is_refused(cli):
    env = small(*mixed("vector", "box"))
    assert "is for env.frame_stack" in cli(*env, "env.frame_padding=zero", expect=2).err
    words = "env.frame_stack=2", "env.frame_padding={vector:[1]}"
    assert "a flat list" in cli(*env, *words, expect=2).err
