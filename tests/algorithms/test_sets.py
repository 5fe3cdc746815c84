"""Learning from sets and graphs, and choosing among their items."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.errors import BadInput
from tests.helpers import BRIEF, ROOT, game, info, items, set_env, small, weights
from tests.set_envs import Items

PPO = (
    *("env.num_envs=4", "algo.rollout_steps=64", "algo.batch_size=64", "algo.epochs=4"),
    *("algo.lr=3e-3", "network.item_features=16", "eval.every=0", "env.workers=0"),
)
OFF_POLICY = (
    *("algo.lr=3e-3", "algo.gamma=0", "algo.batch_size=32", "algo.updates_per_step=1"),
    *("network.item_features=16", "eval.every=0", "env.workers=0"),
)
CONTROLLER = f"{ROOT / 'tests' / 'set_envs.py'}:first_is_largest"


def score(cli, *words):
    return json.loads(cli("eval", *words, "episodes=20", "--json").out)["return_mean"]


@pytest.mark.parametrize(
    "words",
    [
        [*PPO, "steps=4000"],
        ["algo=dqn", *OFF_POLICY, "steps=1500", "algo.normalize_obs=true"],
        ["algo=sac", *OFF_POLICY, "steps=1500", "algo.normalize_obs=true", "algo.temperature=0.05"],
    ],
    ids=["ppo", "dqn", "sac"],
)
def test_it_learns_to_choose_and_then_chooses_among_more(cli, words):
    cli(*small(*items("root"), "env.kwargs.fewest=2", *words), "eval.final_episodes=20", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 8.5  # chance gives 3.6
    more = "env.kwargs.most=8", "env.kwargs.fewest=8", "env.max_items=8"
    assert score(cli, "run", *more) > 7
    policy = rltrain.load("run")
    assert policy.act([[5, 7]] * 5 + [[8.5, 7]]) == 5  # it was trained with four actions
    assert np.isfinite(policy.value([[5, 7]] * 5 + [[8.5, 7]]))
    assert policy.act([[8.5, 7], [7, 7], [5, 7]], action_mask=[0, 1, 1, 1]) == 1
    with pytest.raises(BadInput, match="allows none of the items"):
        policy.act([[5, 7]], action_mask=[0, 1, 1, 1])
    with pytest.raises(BadInput, match=r"has 7 items, but env\.max_items is 6"):
        policy.act([[5, 7]] * 7)


@pytest.mark.parametrize(("edges", "low", "high"), [("true", 0.95, 1), ("false", 0, 0.4)])
def test_a_task_that_needs_the_edges(cli, edges, low, high):
    words = set_env("Neighbours"), f"env.kwargs.edges={edges}", "env.max_items=6"
    cli(*small(*words, *PPO, "env.action_of=obs", "network.item_layers=1"), "steps=2000", "dir=run")
    assert low <= info("run")["final_evaluation"]["return_mean"] <= high


@pytest.mark.parametrize("form", ["tuple", "padded", "graph"])
def test_each_form_trains_the_same_in_workers_and_is_exported(cli, form):
    words = *small(*items(form), "env.kwargs.masked=true"), *BRIEF, "network.item_features=4"
    cli(*words, "dir=here", "env.workers=0")
    cli(*words, "dir=there", "env.workers=2")
    torch.testing.assert_close(weights("here"), weights("there"), rtol=0, atol=0)
    assert all(x.isfinite().all() for x in weights("here").values())
    cli("export", "here", "format=pt2", "outputs=[action,probabilities,value]")


def test_an_exported_file_ignores_what_its_padding_holds(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    words = "network=attention", "network.item_layers=1", "network.item_features=4"
    cli(*small(*items(), *words), *BRIEF, "dir=run")
    cli("export", "run", "out=policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rltrain.load("run")
    env = Items(fewest=1)
    for seed in range(10):
        obs = env.reset(seed=seed)[0]
        count = len(obs["things"]["at"])
        at = np.pad(obs["things"]["at"], [(0, 4 - count), (0, 0)], constant_values=np.nan)
        inputs = {
            "obs.own": obs["own"],
            "obs.things.at": at,
            "obs.things.kind": np.pad(obs["things"]["kind"], (0, 4 - count), constant_values=77),
            "obs.things.mask": (np.arange(4) < count).astype(np.uint8),
        }
        assert session.run(None, {k: x[None] for k, x in inputs.items()}) == [policy.act(obs)]


def test_a_controller_gets_the_items_without_padding_and_can_teach(cli):
    words = *items(), "env.kwargs.fewest=1"
    assert score(cli, CONTROLLER, *words) == 10
    assert score(cli, "random", *words) < 7  # and the env has raised on no missing item
    teaching = "algo=distill", f"teacher={CONTROLLER}", "algo.lr=1e-2", "algo.reuse=8"
    cli(*small(*words, *teaching), "steps=640", "eval.final_episodes=20", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 8.5


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_too_many_items_stop_the_run_which_goes_on_with_more_room(cli, algo):
    words = small(f"algo={algo}", *items(chosen=False), "env.kwargs.most=5", "env.frame_stack=2")
    words += "env.kwargs.grows_at=9", "algo.rollout_steps=4", "eval.episodes=0", "steps=96"
    failure = cli(*words, "dir=run", expect=2).err
    assert "'things' has 7 items, but env.max_items is 6" in failure
    assert "saved at step 16" in failure
    assert "env.restarts" not in failure
    assert "cannot change" in cli("resume", "run", "env.max_items=5", expect=2).err
    assert "Resuming at step 16" in cli("resume", "run", "env.max_items=7").err
    assert info("run")["step"] == 96


def test_more_room_changes_no_result_of_a_resume(cli):
    words = small("algo=dqn", *items("tuple", chosen=False), "env.frame_stack=2", "algo.epsilon=1")
    for folder, room in ("same", 6), ("more", 9):
        cli(*words, "steps=32", "eval.episodes=0", f"dir={folder}")
        cli("resume", folder, "steps=64", f"env.max_items={room}")
        assert info(folder)["resumes"][0]["exact"]
    torch.testing.assert_close(weights("same"), weights("more"), rtol=1e-3, atol=1e-4)


def test_each_agent_of_a_game_sees_its_own_set(cli):
    cli(*small(game("Crowd"), "env.max_items=3", "env.frame_stack=2"), *BRIEF, "dir=run")
    assert rltrain.load("run").act([np.ones((3, 2)), []], agent="a_1") in (0, 1)
    refused = cli(*small(game("Crowd"), "env.action_of=obs"), *BRIEF, expect=2)
    assert "needs one agent" in refused.err


def test_a_flat_network_is_tied_to_its_number_of_rows(cli):
    cli(*small(*items(), "network=mlp"), *BRIEF, "dir=run")
    assert "same spaces" in cli("eval", "run", "env.kwargs.most=6", expect=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([*items(), "env.action_of=own"], "should name one Sequence"),
        ([*items(), "env.kwargs.continuous=true"], "Discrete actions"),
        ([*items("graph"), "env.action_of=things.edges"], "one Graph for its nodes"),
        ([*items(), "env.privileged=[things]"], "has to see things"),
        ([*items(), "algo=rainbow"], "algo.head.duelling=false"),
        ([*items(chosen=False), "algo.symmetry=tests.helpers.small"], "a Sequence or a Graph"),
        ([*items("padded"), "network.encoders.things=torch.nn.Flatten"], "which rows"),
        (["env=CartPole-v1", "network=attention"], "needs a Sequence, env.sets or env.frame_stack"),
        (["algo=drq", set_env("Dot"), "network=attention"], "add network.shared=false"),
        (["env=CartPole-v1", "env.sets={a:b}"], "has no a"),
    ],
)
def test_what_cannot_work_is_refused(build, words, cause):
    with pytest.raises(BadInput, match=cause):
        build(*words)


def test_a_sequence_is_not_recorded(cli):
    pytest.importorskip("minari")
    assert "Pad it" in cli("record", "random", *items(), "out=data.npz", expect=2).err


def test_no_restart_hides_too_many_items(cli):
    words = *items(chosen=False), "env.kwargs.most=5", "env.kwargs.grows_at=3", "env.restarts=5"
    assert "has 7 items" in cli(*small(*words), *BRIEF, expect=2).err


def test_a_teacher_and_a_first_policy_may_have_other_rows(cli):
    cli(*small(*items()), *BRIEF, "dir=first")
    more = set_env("Items"), "env.kwargs.most=9", *BRIEF
    cli(*small("algo=distill", "teacher=first", *more, "env.action_of=things"))
    cli(*small("init_from=first", *more, "env.max_items=9"))  # it inherits env.action_of


def test_any_positive_number_marks_an_item_and_padding_passes_every_check(cli):
    cli("check", *items("padded"))
    pytest.importorskip("minari")
    cli("record", "random", *items("padded"), "episodes=3", "out=data.npz")
    cli(*small("algo=bc", *items("padded"), "data=data.npz"), *BRIEF, "dir=run")
    obs = {"own": [0.5], "things": np.full((4, 2), 7.0), "held": [-1, 0, 0.9, -1]}
    assert {rltrain.load("run").act(obs, deterministic=False) for _ in range(20)} == {2}


OWN_HEAD = """
from torch import nn
from rltrain.algorithms import PPO
from rltrain.networks import ActorCritic, DiscreteHead

class Cooled(DiscreteHead):
    def forward(self, features, mask=None):
        return super().forward(features / 2, mask)

class Deep(Cooled):
    def score_each_item(self, inputs, network):
        self.logits = nn.Sequential(nn.Linear(inputs, 3), nn.Linear(3, 1), nn.Flatten())

class Model(ActorCritic):
    def __init__(self, architecture):
        super().__init__(architecture)
        actor, network = self.actor, architecture.network
        actor.head = {head}(actor.body.size, architecture.actions, network, architecture.head)
        if {scores_items}:
            actor.head.score_each_item(actor.items.size, network)

class Own(PPO):
    model_type = Model
"""


def test_a_users_head_chooses_among_items_only_if_it_scores_each(cli):
    kinds = {"ready": ("Cooled", True), "deep": ("Deep", True), "unready": ("Cooled", False)}
    for name, (head, scores_items) in kinds.items():
        text = OWN_HEAD.format(head=head, scores_items=scores_items)
        Path(f"{name}.py").write_text(text, encoding="utf-8")
    words = *small(*items()), *BRIEF
    assert "score_each_item" in cli(*words, "algo._target_=unready.Own", expect=2).err
    cli(*words, "algo._target_=deep.Own", "dir=deep")
    assert len(weights("deep")["actor.head.logits.0.weight"]) == 3
    cli(*words, "algo._target_=ready.Own", "dir=run")
    cli(*words, "dir=control")
    key = "actor.head.logits.0.weight"
    assert weights("run")[key].shape == weights("control")[key].shape
    assert not torch.equal(weights("run")[key], weights("control")[key])
