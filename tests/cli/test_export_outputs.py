"""`export outputs=`: probabilities against the policy's own samples, values against its `value`."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats

import rltrain
from rltrain.reports.exporting import ExportedPolicy
from tests.controllers.naming import PENDULUM, WORKSHOP, own
from tests.feature_envs import Mixed
from tests.game_envs import Weather
from tests.helpers import BRIEF, HISTORY, game, mixed, small
from tests.spaces.nested_envs import Workshop

TRAINED = (*BRIEF, "eval.episodes=0", "algo.lr=0.01", "dir=run")
ALL = "action", "probabilities", "value"
SAMPLES = 1500


@pytest.fixture(params=["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def exported(request, cli):
    """Gives the run's export as a function, and its recipes. Writing a file takes seconds."""

    def in_torch():
        model = ExportedPolicy(rltrain.load("run").model, ALL)

        def run(inputs):
            results = model(**model.arguments(inputs))
            return {name: x.numpy() for name, x in zip(model.outputs, results, strict=True)}

        return run, model.probabilities.recipes

    return in_torch if request.param == "torch" else lambda: in_onnx(cli)


def in_onnx(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli("export", "run", "outputs=[action,probabilities,value]")
    session = onnxruntime.InferenceSession("run/last.onnx")
    recipes = json.loads(session.get_modelmeta().custom_metadata_map.get("sampling", "{}"))

    def run(inputs):
        results = session.run(None, {x.name: inputs[x.name] for x in session.get_inputs()})
        return {x.name: result for x, result in zip(session.get_outputs(), results, strict=True)}

    return run, recipes


def samples(obs, **more):
    return rltrain.load("run", seed=0).act_batch([obs] * SAMPLES, deterministic=False, **more)


def assert_drawn_from(chances, choices):
    counts = np.bincount(choices, minlength=len(chances))
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert not counts[chances == 0].any()
    for count, chance in zip(counts, chances, strict=True):
        assert stats.binomtest(count, SAMPLES, min(chance, 1)).pvalue > 1e-4


def assert_follows(recipe, mean, std, actions):
    noise = np.random.default_rng(1).standard_normal(actions.shape)
    names = {"mean": mean, "std": std, "noise": noise, "clip": np.clip, "tanh": np.tanh}
    names |= {key: np.array(x) for key, x in recipe.items() if key != "formula"}
    assert (stats.ks_2samp(eval(recipe["formula"], names), actions).pvalue > 1e-3).all()
    wider = eval(recipe["formula"], names | {"std": 2 * std})
    assert (stats.ks_2samp(wider, actions).pvalue < 1e-3).all()


def inputs_of(obs, info):
    inputs = {f"obs.{key}": np.asarray(x)[None] for key, x in obs.items()}
    return inputs | {"action_mask": np.array([info.get("action_mask")], bool)}


def check_choices(run, actions):
    obs, info = Mixed(["vector"], actions, "info").reset(seed=2)
    given, mask = run(inputs_of(obs, info)), info["action_mask"]
    env = Mixed(["vector"], actions)
    choices = samples(obs, action_mask=[mask] * SAMPLES) - env.action_space.start
    chances = np.split(given["probabilities"][0], np.cumsum(env.sizes)[:-1])
    assert mask.sum() > len(env.sizes)
    for own_chances, own_choices in zip(chances, choices.reshape(SAMPLES, -1).T, strict=True):
        assert_drawn_from(own_chances, own_choices)
    assert given["value"][0] == pytest.approx(
        rltrain.load("run").value(obs, action_mask=mask), abs=1e-4
    )


def test_sampling_in_plain_onnxruntime_matches_the_policy(cli):
    cli(*mixed("vector", "discrete"), *small(), *TRAINED)
    check_choices(in_onnx(cli)[0], "discrete")


@pytest.mark.parametrize(
    ("algo", "actions"), [("ppo", "multi"), ("dqn", "discrete"), ("sac", "discrete")]
)
def test_choices(cli, exported, algo, actions):
    cli(*mixed("vector", actions), *small(f"algo={algo}"), *TRAINED)
    check_choices(exported()[0], actions)


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_boxes(cli, exported, algo):
    cli(*mixed("vector", "box"), *small(f"algo={algo}"), *TRAINED, "algo.lr=1e-3")
    (run, recipes), (obs, info) = exported(), Mixed(["vector"], "box").reset(seed=0)
    given = run(inputs_of(obs, info))
    assert_follows(recipes["action"], given["mean"], given["std"], samples(obs))
    assert given["value"][0] == pytest.approx(rltrain.load("run").value(obs), abs=1e-4)


def test_nested_actions(cli, exported):
    cli(WORKSHOP, "env.kwargs.mask=none", *small(), *TRAINED)
    (run, recipes), (obs, _) = exported(), Workshop("none").reset(seed=0)
    given, actions = run({"obs": obs[None]}), samples(obs)
    assert_drawn_from(given["probabilities.tool"][0], actions["tool"] - 1)
    assert_drawn_from(given["probabilities.arm.1"][0, 2:], actions["arm"][1][:, 1])
    spread = given["mean.arm.0"], given["std.arm.0"]
    assert_follows(recipes["action.arm.0"], *spread, actions["arm"][0])


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_value_with_a_critics_own_memory_and_privileged_key(cli, exported, algo):
    words = "env.privileged=[secret]", "network=gru", "network.memory_size=4", *HISTORY[:2]
    cli(*mixed("vector secret", "box"), *small(f"algo={algo}"), *words, *TRAINED)
    (run, _), policy, env = exported(), rltrain.load("run"), Mixed(["vector", "secret"], "box")
    memory = np.zeros((1, ExportedPolicy(policy.model, ALL).memory_size), np.float32)
    for seed in range(4):
        obs, info = env.reset(seed=seed)
        given = run(inputs_of(obs, info) | {"memory": memory})
        assert given["value"][0] == pytest.approx(policy.value(obs), abs=1e-4)
        np.testing.assert_allclose(given["action"][0], policy.act(obs), atol=1e-4)
        memory = given["next_memory"]
        np.testing.assert_allclose(memory[:, -2:], given["action"])


def test_the_value_of_a_central_critic(cli, exported):
    cli(game("Weather"), *small(), *TRAINED)
    (run, _), (obs, _) = exported(), (env := Weather()).reset(0)
    given = run({"obs": obs["farmer_1"][None], "task": np.array([1]), "state": env.state()[None]})
    value = rltrain.load("run").value(obs["farmer_1"], agent="farmer_1", state=env.state())
    assert given["value"][0] == pytest.approx(value, abs=1e-4)


def test_a_pt2_file_has_the_outputs_in_the_given_order(cli):
    cli(*PENDULUM, *small(), *TRAINED)
    assert (
        "clip(mean + std" in cli("export", "run", "format=pt2", "outputs=[value,probabilities]").out
    )
    obs, policy = gym.make("Pendulum-v1").reset(seed=0)[0], rltrain.load("run")
    value, mean, _ = torch.export.load("run/last.pt2").module()(torch.from_numpy(obs)[None])
    assert [value.item(), mean.item()] == pytest.approx([policy.value(obs), *policy.act(obs)], 1e-4)


def test_what_cannot_be_exported(cli):
    def refusal(run, outputs):
        return cli("export", run, "format=pt2", f"outputs={outputs}", expect=2).err

    cli(*small("algo=distill"), *PENDULUM, f"teacher={own('swing')}", *TRAINED)
    assert "no critic" in refusal("run", "[value]")
    assert "a list of any of action" in refusal("run", "[logits]")
    assert "each once" in refusal("run", "[action,action]")
    cli(*small("algo=dqn"), "env=CartPole-v1", "algo.head.noise=0.5", *TRAINED, "dir=noisy")
    assert "noisy weights" in refusal("noisy", "[probabilities]")
