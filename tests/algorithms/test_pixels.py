"""Random shifts, the encoder that an actor shares with its critics, and a replay's size."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import rltrain
from rltrain.algorithms.parts.augmentation import RandomShift
from rltrain.errors import BadInput, ignore
from rltrain.runtime.draws import Draws
from rltrain.runtime.transfer import HOST
from rltrain.spaces.describing import describe_observations
from tests.helpers import ROOT, info, set_env, small, train_rounds, weights

DOT = set_env("Dot"), "env.workers=0"
DRQ = "algo=drq", *DOT, "network.cnn_layers=[[4,3,2]]", "network.cnn_features=8"
FRAMES = f"env={ROOT / 'tests' / 'simulated_gpu' / 'frames.py'}:Frames"


def offsets_of(shifted, images, axes, reach):
    """For each image, the crop of NumPy's edge padding that equals its shifted form."""
    widths = [(reach, reach) if axis in axes else (0, 0) for axis in range(images.ndim - 1)]
    found = []
    for moved, image in zip(shifted.numpy(), images.numpy(), strict=True):
        padded = np.pad(image, widths, "edge")
        crops = np.lib.stride_tricks.sliding_window_view(padded, image.shape)
        crops = crops.reshape(2 * reach + 1, 2 * reach + 1, -1)
        ((row, column),) = np.argwhere((crops == moved.ravel()).all(-1))
        found.append((row - reach, column - reach))
    return found


@pytest.mark.parametrize(
    ("shape", "frames", "axes", "reach"),
    [((40, 44, 3), 0, (0, 1), 2), ((3, 20, 24), 2, (2, 3), 1), ((20, 24, 3), 2, (1, 2), 1)],
)
def test_a_shift_is_a_crop_of_the_padded_image_and_moves_a_stack_as_one(shape, frames, axes, reach):
    observations = describe_observations(spaces.Box(0, 255, shape, np.uint8), ignore)
    if frames:
        observations = observations.plus({"obs": observations.parts["obs"].stacked(frames)})
    draws = Draws(np.random.default_rng(0), HOST)
    shift = RandomShift(True, observations, draws, lanes=200)
    draws.redraw()
    images = torch.rand(200, *observations.parts["obs"].shape)
    found = offsets_of(shift({"obs": images})["obs"], images, axes, reach)
    assert len(set(found)) == (2 * reach + 1) ** 2


@pytest.mark.parametrize(("words", "alike"), [([], False), (["network=gru"], True)])
def test_the_next_image_has_a_shift_of_its_own_unless_a_memory_reads_both(build, words, alike):
    trainer = build("algo=td3", *DOT, "algo.augment=2", "algo.context_length=4", *words).trainer
    train_rounds(trainer, 2)
    experience = trainer.algorithm.experience
    experience.replay._rings["obs.obs"][:40].random_(256)
    raw, batch = experience._sample(), experience.batch()
    before, after = (
        offsets_of(getattr(batch, name)["obs"], getattr(raw, name)["obs"] / 255, (0, 1), 2)
        for name in ("obs", "next_obs")
    )
    assert (before == after) == (before[:4] == before[4:8]) == alike


def test_only_the_critics_train_the_shared_encoder(build):
    def change(*words):
        trainer = build(*DRQ, *words).trainer
        shared = trainer.algorithm.model.actor.shared
        before = torch.nn.utils.parameters_to_vector(shared.parameters()).detach()
        train_rounds(trainer, 2)
        return (torch.nn.utils.parameters_to_vector(shared.parameters()) - before).abs().max()

    assert change("algo.critic_lr=0") == 0
    assert change("algo.lr=0", "algo.critic_lr=1e-3") > 1e-4


def test_drq_learns_from_frames_and_its_policy_is_valued_and_exported(cli):
    words = "algo.gamma=0", "algo.lr=1e-3", "algo.warmup_steps=200", "env.frame_stack=2"
    cli(*small(*DRQ, *words), "steps=1000", "eval.final_episodes=10", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 4.5  # of 5, where chance gives 0
    frames = np.zeros((2, 16, 16), np.uint8)
    frames[:, 5:7, 11:13] = 255
    policy = rltrain.load("run")
    assert policy.value(frames, [1.0]) > policy.value(frames, [0.0]) + 0.5
    cli("export", "run", "format=pt2", "outputs=[action,value]")


def test_cloning_and_distilling_shift_their_images(cli):
    pytest.importorskip("minari")
    cli("record", "random", *DOT, "episodes=10", "out=data.npz")
    cli(*small("algo=td3", *DOT), "steps=8", "eval.episodes=0", "dir=teacher")
    for words in ("algo=bc", "data=data.npz"), ("algo=distill", "teacher=teacher"):
        for setting in ("true", "false"):
            common = *small(*words, *DOT), "steps=32", "eval.episodes=0"
            cli(*common, f"algo.augment={setting}", f"dir={words[0]}-{setting}")
        shifted, plain = (weights(f"{words[0]}-{x}") for x in ("true", "false"))
        assert not torch.equal(shifted["actor.head.mean.weight"], plain["actor.head.mean.weight"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo=sac", "env=Pendulum-v1", "algo.augment=true"], "shifts images"),
        (["algo=drq", "env=Pendulum-v1"], "can share only an image's encoder"),
        ([*DRQ, "algo.augment=16"], "out of sight"),
        ([*DRQ, "algo.anchor=true"], "whose encoder the critics train"),
        ([*DRQ, "network.cnn_layers=[[4,9,2],[4,9,2]]"], "leave nothing"),
    ],
)
def test_what_cannot_work_is_refused(build, words, cause):
    with pytest.raises(BadInput, match=cause):
        build(*words)


def test_a_replay_plans_for_the_runs_steps(build):
    built = build("algo=dqn", FRAMES, "algo.buffer_size=1e9", "steps=1e4", "eval.episodes=0")
    assert built.banner_rows["replay"] == "10,000 steps, 70.7 MB on cpu"


@pytest.mark.parametrize(
    "words", [[], ["algo.prioritized=true", "network=gru"]], ids=["uniform", "more"]
)
def test_a_replay_that_grows_at_a_resume_loses_no_step(cli, words):
    """Each step is a whole episode, so it takes as many slots as a step can."""
    words = (
        *small("algo=dqn", "env=CartPole-v1", "env.max_episode_steps=1", *words),
        "eval.episodes=0",
    )
    words += "env.frame_stack=3", "algo.epsilon=0.5", "algo.priorities.correction=1"
    cli(*words, "steps=96", "dir=whole")
    cli(*words, "steps=32", "dir=grown")
    cli("resume", "grown", "steps=96")
    assert_close(weights("grown"), weights("whole"), rtol=0, atol=0)
    assert "at step 96 already" in cli("resume", "grown", "steps=8", expect=2).err
