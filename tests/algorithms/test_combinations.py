"""Every pair of PPO's features, in a handful of runs."""

import itertools

import pytest

from rltrain.compile.recording import record
from tests.algorithms.pairs import covering_cases
from tests.helpers import HISTORY, mixed, train_rounds

FEATURES = {
    "memory": {
        "none": [],
        "rnn": ["network=rnn", "algo.context_length=3"],
        "gru": ["network=gru", "network.memory_layers=2", *HISTORY],
        "lstm": ["network=lstm", "network.memory_projection=5", "algo.context_length=8"],
    },
    "constraint": {"free": [], "limited": ["algo.cost_limit=0.5"]},
    "encoder": {
        **dict.fromkeys(["vector", "image", "screen", "grid bits choice pair", "own"], ()),
        "things graph": ["env.max_items=4", "network.item_features=4"],
        "things": ["env.max_items=4", "network.item_features=4", "network.encoder=attention"],
    },
    "curiosity": {"incurious": [], "curious": ["algo.curiosity=0.03"]},
    "actions": dict.fromkeys(["discrete", "multi", "binary", "box", "squashed"], ()),
    "mask": dict.fromkeys(["none", "obs", "info", "method"], ()),
    "privileged": {"public": [], "privileged": ["env.privileged=[secret]"]},
    "tasks": {"one": [], "two": ["env.tasks=[{},{max_episode_steps:4}]"]},
    "normalisers": {
        "raw": ["algo.normalize_obs=false", "algo.normalize_reward=false"],
        "normalised": ["algo.obs_normalizer.images=true"],
    },
    "layout": {
        "apart": ["network.shared=false", "device.inference=cpu:0"],
        "shared": ["network.shared=true", "env.frame_stack=2"],
    },
}
MASKED_BOXES = itertools.product(["obs", "info", "method"], ["box", "squashed"])
CASES = covering_cases(FEATURES, impossible=MASKED_BOXES)


def words_of(case):
    parts, actions = case["encoder"], case["actions"]
    words = [word for name, choice in case.items() for word in FEATURES[name][choice]]
    if parts == "own":
        parts = "vector"
        words.append("network.encoders.vector._target_=tests.user_modules.Encoder")
    if actions == "squashed":
        actions = "box"
        words.append("algo.squash=true")
    sizes = "network.memory_size=6", "network.cnn_features=8", "algo.rollout_steps=8"
    return *mixed(f"{parts} secret", actions, case["mask"]), *sizes, *words


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case.values()))
def test_the_ratio_is_one_without_learning_and_then_it_learns(build, case):
    """No sample is clipped at 1e-4, so none is further than that from 1."""
    rate = "algo.lr={start:0,end:0.01}"
    words = rate, "algo.clip_range=1e-4", "network.orthogonal=false", "algo.epochs=1"
    built = build(*words_of(case), *words, "algo.batch_size=9", "eval.episodes=0")
    trainer, ppo = built.trainer, built.trainer.algorithm
    for _ in range(2):
        trainer.replica.sync()
        ppo.update(trainer.collector.collect(), progress=0.0)
    assert ppo.take_metrics()["clip_fraction"] == 0

    trainer.total_steps = trainer.step
    train_rounds(trainer, 1)
    assert ppo.take_metrics()["clip_fraction"] > 0
    assert ppo.actor_optimizer.steps == ppo.critic_optimizer.steps > 2  # no gradient was NaN
    for program in built.compiler.programs:
        assert record(program.function).trace
