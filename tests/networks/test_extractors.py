"""Stable-Baselines3's own extractors, and its preprocessing as the oracle."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rltrain
from tests.helpers import BRIEF, ROOT, info, small, weights

LAYERS = "stable_baselines3.common.torch_layers"
MODULES = ROOT / "tests" / "user_modules.py"
SPACES = {
    "image": spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "door": spaces.Discrete(3),
    "dials": spaces.MultiDiscrete([2, 4]),
    "speed": spaces.Box(-1, 1, (2,)),
}


class Random(gym.Env):
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, part=None):
        self.observation_space = SPACES[part] if part else spaces.Dict(SPACES)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), True, False, {}


def train(cli, *words):
    plain = "algo.normalize_obs=false", "steps=64", "dir=run"
    cli(f"env={__file__}:Random", *BRIEF, *small(*words), *plain)
    return rltrain.load("run", trust_code=True)


@pytest.mark.parametrize(
    ("key", "name", "words"),
    [
        ("obs", "NatureCNN", ["env.kwargs.part=image"]),
        ("all", "CombinedExtractor", ["network=gru", "network.previous_action=true"]),
        ("all", "CombinedExtractor", ["algo=sac"]),
    ],
)
def test_an_extractor_gives_the_features_that_it_would_in_sb3(cli, key, name, words):
    layers = pytest.importorskip(LAYERS)
    from stable_baselines3.common.preprocessing import preprocess_obs

    policy = train(cli, f"network.encoders.{key}._target_={LAYERS}.{name}", *words)
    obs = spaces.Dict(SPACES).sample()
    ours = {k: torch.as_tensor(x)[None] for k, x in obs.items()}
    theirs = ours | {"image": ours["image"].permute(0, 3, 1, 2)}
    space = spaces.Dict(SPACES | {"image": spaces.Box(0, 255, (3, 36, 40), np.uint8)})
    if key == "obs":
        ours, theirs, space = {"obs": ours["image"]}, theirs["image"], space["image"]
    actor, extractor = policy.model.actor, getattr(layers, name)(space)
    encoder, normalized = actor.body.encoders[-1], actor.normalizer(ours)
    extractor.load_state_dict(encoder.user.module.state_dict())
    codes = encoder(normalized["obs"] if key == "obs" else normalized)
    torch.testing.assert_close(codes, extractor(preprocess_obs(theirs, space)))


def test_an_extractor_learns_compiled_on_stacked_frames(cli):
    words = "env.kwargs.part=image", "env.frame_stack=2", "device.compile=true"
    train(cli, f"network.encoders.obs._target_={MODULES}:Extractor", *words)
    name = "actor.body.encoders.0.user.module.convolution.weight"
    before = weights("run")[name]
    assert before.shape == (2, 6, 8, 8)
    assert info("run")["resolved"]["compile"]
    cli("resume", "run", "steps=96")
    assert not torch.equal(weights("run")[name], before)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([f"network.encoders.obs._target_={MODULES}:Extractor"], "For the whole Dict, use all"),
        ([f"network.encoders.all._target_={MODULES}:Whole"], "has to take observation_space"),
        ([f"network.actor_body._target_={MODULES}:Extractor"], "so it is an encoder"),
        ([f"network.encoders.all._target_={MODULES}:Extractor", "env.kwargs.part=door"], "key obs"),
    ],
)
def test_an_extractor_in_the_wrong_place_is_refused(cli, words, cause):
    assert cause in cli(f"env={__file__}:Random", *small(*words), *BRIEF, expect=2).err
