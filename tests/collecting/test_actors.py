"""Rounds that actors play. The oracle is the same run in one process, a step at a time."""

import time
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from rltrain.data.episodes import EpisodeTally
from rltrain.envs.checks.worker_count import Helpers
from rltrain.training import envs
from tests.helpers import HISTORY, ROOT, game, mixed

ENVS = ROOT / "tests" / "collecting" / "actor_envs.py"
IRREGULAR = f"env={ENVS}:Irregular"
CASES = {
    "memory, stacks and tasks": [
        *("env.tasks=[CartPole-v1,CartPole-v1]", "network=lstm", "env.frame_stack=2", *HISTORY)
    ],
    "rare costs, odd types and a schedule": [IRREGULAR, "env.schedule.scale={start:1,end:3}"],
    "masks and images": [*mixed("image grid", "multi"), "network.shared=false"],
    "agents that come and go": [game("Shifts"), "network=gru", "env.frame_stack=2"],
    "a warm-up": ["algo=td3", IRREGULAR, "algo.warmup_steps=40"],
}


def collector_of(built, compiled=True):
    built.compiler.programs[:] = [p for p in built.compiler.programs if "explore" in p.name]
    if compiled:
        built.compiler.compile()
    return built.trainer.collector


def state_of(collector):
    """In lists and numbers, which `==` compares. Workers pad the actions of a short episode."""
    state = tree_map_only(torch.Tensor, torch.Tensor.tolist, collector.state_dict())
    return {key: value for key, value in state.items() if key != "envs"}


def assert_same_rounds(actors, alone, rounds=6):
    """The weights change between rounds, as learning would change them."""
    ended = []
    for _ in range(rounds):
        expected, actual = alone.collect(), actors.collect()
        assert actual.episodes == expected.episodes
        columns = (vars(x.patched()) | {"episodes": None} for x in (actual, expected))
        assert_close(*columns, rtol=0, atol=0)
        assert state_of(actors) == state_of(alone)
        ended += expected.episodes
        for collector in (actors, alone):
            for weights in collector.acting.actor.parameters():
                weights.data.mul_(1.1).add_(0.01)
    assert ended
    return ended


@pytest.mark.parametrize("name", CASES)
def test_actors_that_act_for_themselves_play_the_same_rounds(build, monkeypatch, name):
    """The trainer is one of them, and the shares are unequal."""
    words = *CASES[name], "env.num_envs=6" if "tasks" in name else "env.num_envs=5", "steps=960"
    alone = collector_of(build(*words, "eval.episodes=0"))
    monkeypatch.setattr(envs, "helpers_for", lambda *_: Helpers(1, with_trainer=True))
    actors = collector_of(build(*words, "eval.episodes=0", "env.workers=auto"))
    ended = assert_same_rounds(actors, alone, rounds=8)
    assert actors._shipped
    assert ("cost" in ended[-1]) == (IRREGULAR in words or "masks" in name)

    for source, target in ((actors, alone), (alone, actors)):  # each loads the other's state
        source.collect()
        target.load_state_dict(source.state_dict())
        assert target.inexact is None
    assert_same_rounds(actors, alone)


@pytest.mark.parametrize(
    "words",
    [
        [*CASES["agents that come and go"]],
        [*mixed("image grid", "multi"), "network.shared=true"],  # the features are kept
    ],
)
def test_actors_that_ask_the_trainer_play_the_same_rounds(build, words):
    words = *words, "env.num_envs=3", "eval.episodes=0"
    actors, alone = (collector_of(build(*words, f"env.workers={n}"), False) for n in (2, 0))
    assert_same_rounds(actors, alone)
    assert actors._server


@pytest.mark.parametrize("compiled", [True, False])
def test_no_env_waits_for_another_within_a_round(build, compiled):
    """Env 1 takes its first step only when env 0 has taken all of the round's."""
    words = f"env={ENVS}:Tortoise", "env.workers=2", "env.timeout=20s", "eval.episodes=0"
    collector_of(build(*words), compiled).collect()
    assert Path("steps").read_text() == "h" * 16 + "t" * 16


@pytest.mark.parametrize("module", ["Centred", "CountsInABuffer"])
def test_a_module_that_mixes_rows_or_counts_calls_is_acted_for_in_step(build, module):
    words = IRREGULAR, f"network.actor_body._target_=tests.user_modules.{module}", "eval.episodes=0"
    actors, alone = (collector_of(build(*words, f"env.workers={n}")) for n in (2, 0))
    assert_same_rounds(actors, alone)
    assert not actors._shared


@pytest.mark.posix("reads the process's memory maps")
def test_an_actor_does_without_torch_and_its_envs_are_closed_in_mid_round(build):
    words = f"env={ENVS}:Slow", "env.workers=1", "eval.episodes=0", "algo.rollout_steps=9000"
    before = set(psutil.Process().children())
    collector = collector_of(build(*words))
    assert collector.begin_round(0.0)
    while not Path("stepped").exists():
        time.sleep(0.01)
    (actor,) = set(psutil.Process().children()) - before
    assert "torch" not in "".join(region.path for region in actor.memory_maps())
    collector.envs.close()
    assert Path("closed").read_text() == ".."


@given(
    arrays(float, st.tuples(st.integers(1, 40), st.integers(1, 3)), elements=st.floats(-9, 9)),
    st.booleans(),
)
def test_scoring_in_bulk_rounds_as_scoring_each_step_does(rewards, has_cost):
    each, bulk = (EpisodeTally(rewards.shape[1], 1, gamma=0.9) for _ in range(2))
    for _ in range(2):
        for reward in rewards:
            each.add(reward, reward**2 if has_cost else None)
        bulk.add_steps(rewards, rewards**2 if has_cost else None)
    assert bulk.state_dict() == each.state_dict()
