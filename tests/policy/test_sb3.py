"""`rltrain import`, against models that the real Stable-Baselines3 trains."""

import json
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rltrain
from tests.helpers import ROOT, stored_config
from tests.policy.any_spaces import AnySpaces

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common import torch_layers, vec_env  # noqa: E402

ENV = f"env={ROOT / 'tests' / 'policy' / 'any_spaces.py'}:AnySpaces"
SMALL = {"net_arch": [12, 8]}
CNN = {"features_extractor_kwargs": {"features_dim": 8}}
MULTI = {"features_extractor_kwargs": {"cnn_output_dim": 8}, **SMALL}
TWO_SIZES = {"net_arch": {"pi": [9], "vf": [7, 5]}, "activation_fn": torch.nn.ELU}
CASES = [
    ("PPO", "Mlp", "vector", "box", TWO_SIZES),
    ("PPO", "Mlp", "choice", "multi", SMALL),
    ("PPO", "Mlp", "small", "binary", SMALL),
    ("PPO", "Mlp", "board", "discrete", {"net_arch": []}),
    ("PPO", "Cnn", "screen", "discrete", CNN),
    ("PPO", "Cnn", "planes", "box", CNN | {"share_features_extractor": False}),
    ("A2C", "MultiInput", "screen+vector+choice", "box", MULTI),
    ("SAC", "Mlp", "vector", "box", SMALL | {"n_critics": 3}),
    ("SAC", "MultiInput", "vector+planes", "box", MULTI),
    ("TD3", "Cnn", "screen", "box", CNN | SMALL),
    ("DDPG", "Mlp", "vector", "box", SMALL),
    ("DQN", "Mlp", "grid", "discrete", SMALL),
    ("DQN", "Cnn", "planes", "discrete", CNN),
]


def trained(algo, kind, env, policy_kwargs, **options):
    on_policy = {"n_steps": 8} | ({"batch_size": 8, "n_epochs": 1} if algo == "PPO" else {})
    off_policy = {"buffer_size": 20, "learning_starts": 6, "batch_size": 4}
    options |= on_policy if algo in ("PPO", "A2C") else off_policy
    model = getattr(sb3, algo)(
        f"{kind}Policy", env, policy_kwargs=dict(policy_kwargs), seed=0, device="cpu", **options
    ).learn(8)
    for weight in model.policy.parameters():  # so that no bias is 0, and the actions vary
        weight.data += 0.3 * torch.randn_like(weight) / weight[0].numel() ** 0.25
    model.save("model.zip")
    return model


def imported(cli, parts="vector", actions="box", *words, expect=0):
    env = ENV, f"env.kwargs.parts='{parts}'", f"env.kwargs.actions={actions}"
    return cli("import", "model.zip", *env, *words, expect=expect)


def observations(env, count):
    env.observation_space.seed(1)
    each = [env.observation_space.sample() for _ in range(count)]
    if isinstance(each[0], dict):
        return each, {key: np.array([obs[key] for obs in each]) for key in each[0]}
    return each, np.array(each)


def their_value(model, obs, action):
    tensor = model.policy.obs_to_tensor(obs)[0]
    if hasattr(model, "q_net"):
        return model.q_net(tensor).max().item()
    if not hasattr(model, "critic"):
        return model.policy.predict_values(tensor).item()
    unit = torch.tensor(model.policy.scale_action(action))[None]
    return torch.stack(model.critic(tensor, unit)).mean().item()


@pytest.mark.parametrize(("algo", "kind", "parts", "actions", "policy_kwargs"), CASES)
def test_the_actions_and_values_are_the_same(cli, algo, kind, parts, actions, policy_kwargs):
    env = AnySpaces(parts, actions)
    model = trained(algo, kind, env, policy_kwargs)
    assert "Note" not in imported(cli, parts, actions).err
    policy = rltrain.load("model.pt")
    each, batch = observations(env, 1000 if parts == "vector" else 40)
    theirs = model.predict(batch, deterministic=True)[0]
    np.testing.assert_allclose([policy.act(obs) for obs in each], theirs, atol=2e-4)
    assert actions == "discrete" or len(np.unique(theirs, axis=0)) > 1
    for obs, action in zip(each[:5], theirs, strict=False):
        assert policy.value(obs) == pytest.approx(their_value(model, obs, action), 1e-3, 1e-4)


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
def test_sampled_actions_have_the_same_spread(cli, algo):
    env = AnySpaces("vector", "box")
    model = trained(algo, "Mlp", env, SMALL)
    imported(cli)
    policy, obs = rltrain.load("model.pt", seed=0), np.float32([0.3, -0.2, 0.1])
    ours = [policy.act(obs, deterministic=False) for _ in range(1000)]
    theirs = model.predict(np.tile(obs, (10_000, 1)))[0]
    np.testing.assert_allclose(np.std(ours, 0), theirs.std(0), rtol=0.1)


@pytest.mark.parametrize(
    ("algo", "kind", "parts"), [("PPO", "Mlp", "vector"), ("SAC", "MultiInput", "vector+planes")]
)
def test_a_normaliser_comes_along_and_its_lack_is_noticed(cli, monkeypatch, algo, kind, parts):
    env, keys = AnySpaces(parts, "box"), ["vector"] if "+" in parts else None
    envs = vec_env.DummyVecEnv([lambda: env])
    envs = vec_env.VecNormalize(envs, clip_obs=1.5, epsilon=0.01, norm_obs_keys=keys)
    model = trained(algo, kind, envs, MULTI if keys else SMALL)
    envs.save("vecnormalize.pkl")
    each, batch = observations(env, 40 if keys else 1000)
    theirs = model.predict(envs.normalize_obs(batch), deterministic=True)[0]
    value = envs.unnormalize_reward(their_value(model, envs.normalize_obs(each[0]), theirs[0]))

    for name in [name for name in sys.modules if name.startswith("stable_baselines3")]:
        monkeypatch.setitem(sys.modules, name, None)  # importing it now fails
    assert "VecNormalize" in imported(cli, parts, "box", "out=bare.pt").err
    words = parts, "box", "normalizer=vecnormalize.pkl"
    assert "trust_code=true" in imported(cli, *words, expect=2).err
    assert "Note" not in imported(cli, *words, "trust_code=true").err
    policy, bare = rltrain.load("model.pt"), rltrain.load("bare.pt")
    np.testing.assert_allclose([policy.act(obs) for obs in each], theirs, atol=2e-4)
    assert not np.allclose([bare.act(obs) for obs in each[:9]], theirs[:9], atol=1e-2)
    assert policy.value(each[0]) == pytest.approx(value, rel=1e-3)


def test_it_reads_no_pickle_and_other_commands_point_to_it(cli):
    trained("PPO", "Mlp", gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"), SMALL)
    with zipfile.ZipFile("model.zip") as whole, zipfile.ZipFile("bare.zip", "w") as bare:
        without = json.loads(whole.read("data"), object_hook=lambda x: x | {":serialized:": ""})
        bare.writestr("data", json.dumps(without))
        bare.writestr("policy.pth", whole.read("policy.pth"))
    env = next(f"env={name}" for name in gym.registry if name.startswith("Taxi"))
    cli("import", "bare.zip", env, "out=new/policy.pt")
    assert "exists already" in cli("import", "bare.zip", env, "out=new/policy.pt", expect=2).err
    cli("eval", "new/policy.pt", "episodes=1", "length_cap=5")
    for command in (["eval", "model.zip"], ["resume", "model.zip"], [env, "init_from=model.zip"]):
        assert "rltrain import" in cli(*command, expect=2).err


def test_only_an_actor_that_loses_its_critics_is_anchored(cli):
    trained("SAC", "Mlp", AnySpaces("vector", "box"), {"net_arch": [8]})
    imported(cli)
    words = ENV, "env.kwargs.parts=vector", "env.kwargs.actions=box", "init_from=model.pt"
    for algo, is_anchored in ("sac", False), ("td3", True):
        cli(f"algo={algo}", *words, "steps=2", "eval.episodes=0", f"dir={algo}")
        assert stored_config(algo)["algo"]["anchor"] is is_anchored


@pytest.mark.slow
def test_an_imported_policy_exports(cli):
    trained("SAC", "Mlp", AnySpaces("vector", "box"), SMALL)
    imported(cli)
    assert "gives the policy's actions" in cli("export", "model.pt", "format=pt2").out


class Own(torch_layers.FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("policy_kwargs", "options", "named"),
    [
        ({}, {"use_sde": True}, "gSDE"),
        ({"activation_fn": torch.nn.LeakyReLU}, {}, "LeakyReLU"),
        ({"features_extractor_class": Own}, {}, ".Own"),
    ],
)
def test_what_cannot_be_converted_is_named(cli, policy_kwargs, options, named):
    trained("PPO", "Mlp", AnySpaces("vector", "box"), SMALL | policy_kwargs, **options)
    assert named in imported(cli, expect=2).err
    assert not Path("model.pt").exists()


def test_another_env_or_file_is_refused(cli):
    env = AnySpaces("vector", "box")
    env.action_space = spaces.Box(-1, 1, (2,))
    trained("SAC", "Mlp", env, SMALL)
    assert "acts in Box(2,) from [-1. -1.] to [1. 1.], but" in imported(cli, expect=2).err
    assert "observes Box(3,)" in cli("import", "model.zip", "env=CartPole-v1", expect=2).err
    assert "the env it was trained on" in cli("import", "model.zip", expect=2).err
    assert "Unknown key seed" in imported(cli, "vector", "box", "seed=1", expect=2).err
    Path("model.zip").write_bytes(Path("model.zip").read_bytes()[:500])
    assert "damaged" in imported(cli, expect=2).err
