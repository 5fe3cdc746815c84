from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rltrain
from rltrain.envs import shipped
from rltrain.reports.exporting import ExportedPolicy
from tests.feature_envs import Mixed
from tests.helpers import BRIEF, HISTORY, QUICK, feature, mixed, small
from tests.stored_runs import stored_run

onnxruntime = pytest.importorskip("onnxruntime")
TRAINED = (*BRIEF, "eval.episodes=0", "algo.lr=0.02", "dir=run")  # so that its actions vary


def play_both(env, inputs_of, task=None):
    """Whole episodes, in which the ONNX file has to give `policy.act`'s actions."""
    policy, session = rltrain.load("run"), onnxruntime.InferenceSession("run/last.onnx")
    wanted, seen = {each.name: each for each in session.get_inputs()}, set()
    for seed in range(8):
        (obs, info), reward, ended = env.reset(seed=seed), 0.0, False
        memory = np.zeros((1, wanted["memory"].shape[1] if "memory" in wanted else 0), np.float32)
        policy.reset()
        while not ended:
            mask = info.get("action_mask")
            inputs = {name: np.asarray(x)[None] for name, x in inputs_of(obs).items()}
            inputs |= {"memory": memory, "reward": np.float32([reward]), "task": np.array([task])}
            inputs["action_mask"] = np.array([mask], bool)
            action, *kept = session.run(None, {name: inputs[name] for name in wanted})
            expected = policy.act(obs, reward=reward, action_mask=mask, task=task)
            assert action.dtype == expected.dtype
            np.testing.assert_allclose(action[0], expected, atol=1e-4, strict=True)
            obs, reward, terminated, truncated, info = env.step(action[0])
            memory, ended = kept[0] if kept else memory, terminated or truncated
            seen.add(action.tobytes())
    assert len(seen) > 1
    return list(wanted)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        pytest.param("CartPole-v1", ["algo=ppo"], marks=pytest.mark.slow),
        ("Pendulum-v1", ["algo=sac", "algo.normalize_obs=true"]),
        ("PendulumNoVel-v1", ["algo=ppo", "network=lstm", "network.memory_layers=2", *HISTORY]),
    ],
)
def test_onnx_plays_as_the_policy(cli, env, words):
    cli(f"env={env}", *small(*words), *TRAINED)
    cli("export", "run")
    shipped.register()
    names = play_both(gym.make(env), lambda obs: {"obs": obs})
    assert names == (["obs", "memory", "reward"] if "network=lstm" in words else ["obs"])
    assert [file.name for file in Path("run").glob("*onnx*")] == ["last.onnx"]


def test_onnx_with_a_dict_a_cnn_masks_tasks_and_a_secret(cli):
    parts = "vector image grid choice secret"
    words = "network=gru", *HISTORY, "env.privileged=[secret]", "env.tasks=[{},{}]"
    cli(*mixed(parts, "multi"), *small(*words), *TRAINED)
    cli("export", "run")
    env = Mixed(parts.split(), "multi", "info")
    names = play_both(env, lambda obs: {f"obs.{key}": x for key, x in obs.items()}, task=1)
    observed = [f"obs.{key}" for key in ("choice", "grid", "image", "vector")]
    assert names == [*observed, "memory", "reward", "task", "action_mask"]


def test_pt2_takes_any_batch(cli):
    cli(*mixed("screen pair", "discrete"), *small("algo=dqn", "env.frame_stack=2"), *TRAINED)
    assert "a stack of the latest 2 frames" in cli("export", "run", "out=my files/é.pt2").out
    module, policy = torch.export.load("my files/é.pt2").module(), rltrain.load("run")
    env = gym.wrappers.FrameStackObservation(Mixed(["screen", "pair"], "discrete", "info"), 2)
    for rows in (1, 20):
        starts = [env.reset(seed=seed) for seed in range(rows)]
        obs = {
            "pair.0": np.array([obs["pair"][0] for obs, _ in starts]),
            "pair.1": np.float32([obs["pair"][1] for obs, _ in starts]),
            "screen": np.array([obs["screen"] for obs, _ in starts]),
        }
        masks = torch.tensor(np.array([info["action_mask"] for _, info in starts], bool))
        actions = module({key: torch.tensor(x) for key, x in obs.items()}, masks)
        assert actions.tolist() == [policy.act(o, action_mask=i["action_mask"]) for o, i in starts]


def test_a_model_that_acts_otherwise_is_not_written(cli, monkeypatch):
    cli("env=Pendulum-v1", *QUICK, "dir=run")
    forward = ExportedPolicy.forward
    monkeypatch.setattr(ExportedPolicy, "forward", lambda self, obs: forward(self, obs) + 0.01)
    assert "acts differently" in cli("export", "run", "format=pt2", expect=1).err
    assert not list(Path("run").glob("*pt2*"))


def test_wrappers_and_a_broken_cost_limit_are_reported(cli):
    wrapper = "gymnasium.wrappers.FlattenObservation"
    cli(feature("Toll"), *QUICK, "algo.cost_limit=0", f"env.wrappers=[{wrapper}]", "dir=run")
    result = cli("export", "run/best.pt", "format=pt2")
    assert wrapper in result.out
    assert "over its cost limit" in result.err
    assert Path("run/best.pt2").exists()


def test_bad_input(cli):
    stored_run("run")
    assert "should end in .onnx or .pt2" in cli("export", "run", "out=run/last.pt", expect=2).err
    assert "should end in .pt2" in cli("export", "run", "out=a.onnx", "format=pt2", expect=2).err
    assert "onnx" in cli("export", "run", "format=onxx", expect=2).err
    assert "Cannot write" in cli("export", "run", "out=run/last.pt/a.pt2", expect=2).err
