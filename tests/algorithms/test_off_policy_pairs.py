"""Every pair of the off-policy features trains and resumes exactly, or is refused with a reason."""

import copy

import pytest
import torch
from torch.testing import assert_close

from rltrain.config.nesting import leaves
from rltrain.errors import BadInput
from tests.algorithms.pairs import covering_cases
from tests.helpers import items, mixed, replay_env, set_env, train_rounds

CONTINUOUS = "env.kwargs.continuous=true"
FEATURES = {
    "learner": {
        "tqc": ["algo=tqc", CONTINUOUS, "algo.critic.quantiles=5"],
        "flash_sac": ["algo=flash_sac", CONTINUOUS, "network.hidden=[4]"],
        "td3": ["algo=td3", CONTINUOUS, "algo.critic.atoms=5"],
        "discrete_tqc": ["algo=tqc", "algo.critic.quantiles=5"],
        "rainbow": ["algo=rainbow", "algo.head.atoms=5"],
    },
    "sampler": {"uniform": ["algo.prioritized=false"], "prioritized": ["algo.prioritized=true"]},
    "goals": {"own": [], "hindsight": ["algo.hindsight=true"]},
    "memory": {"none": [], "gru": ["network=gru", "network.memory_size=4", "algo.burn_in=2"]},
    "constraint": {"free": [], "limited": ["algo.cost_limit=0.1"]},
    "curiosity": {"incurious": [], "curious": ["algo.curiosity=0.03"]},
    "anchor": {"adrift": [], "anchored": ["algo.anchor=true"]},
    "noise": {"white": [], "pink": ["algo.pink_noise=true"]},
    "mask": {"open": [], "masked": ["env.kwargs.masked=true"]},
    "returns": {"one_step": [], "three_steps": ["algo.n_step=3"]},
    "frames": {"single": [], "stacked": ["env.frame_stack=2"]},
    "tasks": {"one": [], "two": ["env.tasks=[{},{max_episode_steps:2}]"]},
    "replay": {"beside": [], "remote": ["device.training=cpu:0", "algo.buffer_on=host"]},
}
REFUSED = {
    ("hindsight", "gru"): "what the policy remembers",
    ("flash_sac", "gru"): "cannot train a recurrent network",
    ("flash_sac", "anchored"): "cannot have an anchor",
    ("rainbow", "anchored"): "Unknown key algo.anchor",
    ("rainbow", "limited"): "random mix of actions",
    ("discrete_tqc", "pink"): "needs continuous actions",
    ("rainbow", "pink"): "Unknown key algo.pink_noise",
    ("td3", "pink"): "Unknown key algo.pink_noise",
}
IMPOSSIBLE = [(name, "masked") for name in ("tqc", "flash_sac", "td3", "pink")]
WORDS = {name: words for choices in FEATURES.values() for name, words in choices.items()}
CASES = [tuple(case.values()) for case in covering_cases(FEATURES, [*REFUSED, *IMPOSSIBLE])]


SIZES = (
    *("algo.buffer_size=24", "algo.updates_per_step=0.25", "algo.warmup_steps=0"),
    *("eval.episodes=0", "env.workers=0"),
)
DISCRETE_DOT = *mixed("image", "discrete"), "algo.augment=true"
SEEING = {
    "sight": {
        "dqn_items": ["algo=dqn", *items("tuple"), "algo.head.atoms=5", "env.kwargs.masked=true"],
        "sac_padded": ["algo=sac", *items("padded"), "algo.normalize_obs=true"],
        "sac_nodes": ["algo=sac", *items("graph"), "algo.cost_limit=0.1"],
        "td3_attention": [
            "algo=td3",
            *items(chosen=False),
            CONTINUOUS,
            "network.encoder=attention",
        ],
        "dqn_shifted": ["algo=dqn", *DISCRETE_DOT],
        "sac_shared": ["algo=sac", *DISCRETE_DOT, "network.shared=true", "algo.cost_limit=0.1"],
        "drq": ["algo=drq", set_env("Dot"), "network.cnn_layers=[[2,3,4]]"],
    },
    **{
        name: FEATURES[name]
        for name in ("sampler", "memory", "curiosity", "frames", "tasks", "replay")
    },
}
SEEING_WORDS = {name: words for choices in SEEING.values() for name, words in choices.items()}
SEEING_CASES = [tuple(case.values()) for case in covering_cases(SEEING)]


def words_of(case):
    words = [word for choice in case for word in WORDS[choice]]
    return replay_env("Bits"), "env.kwargs.size=3", *SIZES, *words


def tensors_of(trainer):
    state = trainer.algorithm.state.state_dict()
    return {name: value for name, value in leaves(state) if isinstance(value, torch.Tensor)}


def assert_it_goes_on_exactly(build, words):
    first, second = build(*words).trainer, build(*words).trainer
    train_rounds(first, 2)
    second.algorithm.state.load_state_dict(copy.deepcopy(first.algorithm.state.state_dict()))
    second.collector.load_state_dict(copy.deepcopy(first.collector.state_dict()))
    for trainer in (first, second):
        train_rounds(trainer, 2)
    assert_close(tensors_of(first), tensors_of(second), rtol=0, atol=0, equal_nan=True)
    steps = [count for name, count in tensors_of(first).items() if name.endswith("optimizer.steps")]
    assert min(steps) >= 2  # no gradient was NaN, though an actor may be delayed
    assert max(steps) == 4


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_it_trains_and_goes_on_exactly_from_its_state(build, case):
    assert_it_goes_on_exactly(build, words_of(case))


@pytest.mark.parametrize("case", SEEING_CASES, ids="-".join)
def test_so_it_does_with_sets_and_images(build, case):
    words = [word for choice in case for word in SEEING_WORDS[choice]]
    assert_it_goes_on_exactly(build, (*SIZES, "network.item_features=4", *words))


@pytest.mark.parametrize("pair", REFUSED, ids="-".join)
def test_a_pair_that_makes_no_sense_is_refused(build, pair):
    case = pair if pair[0] in FEATURES["learner"] else ("tqc", *pair)
    with pytest.raises(BadInput, match=REFUSED[pair]):
        build(*words_of(case))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo.hindsight=true", "env=Pendulum-v1"], "needs a Dict observation"),
        (["algo.hindsight=true", replay_env("NeedsInfo")], "has an empty info"),
        (["algo.hindsight=true", "algo.normalize_reward=true"], "algo.reward_scale"),
        (["algo.hindsight=true", "network.previous_reward=true"], "what the policy remembers"),
        (
            ["algo.prioritized=true", "algo.sampler._target_=rltrain.data.Uniform"],
            "a sampler itself",
        ),
        (["algo.prioritized=true", "algo.priorities.correction=2"], "at most 1"),
        (["network=gru", "algo.context_length=5"], "algo.batch_size=20"),
        (["algo.critic.atoms=5", "algo.critic.quantiles=5"], "atoms or as quantiles"),
        (["algo.critic.quantiles=2", "algo.critic.dropped=2"], "below the quantiles"),
        (["algo.cost_limit=1", "algo.constraint=null"], "needs the keys of algo.constraint"),
    ],
)
def test_keys_that_cannot_work_are_refused(build, words, cause):
    with pytest.raises(BadInput, match=cause):
        build("algo=sac", replay_env("Bits"), "eval.episodes=0", "env.workers=0", *words)
