"""Neither the order of a set's items nor its padding changes what a network gives."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rltrain.errors import BadInput, ignore
from rltrain.networks.actor import Architecture
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.attention import Transformer
from rltrain.networks.critics import EnsembleOptions
from rltrain.networks.heads import HeadOptions
from rltrain.networks.normalizers import ObservationNormalizer
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations, with_choice
from rltrain.spaces.observations import TASK, task_part
from rltrain.spaces.raw import raw_observation
from tests.helpers import compose

ITEM, KIND = spaces.Box(-9, 9, (2,)), spaces.Discrete(3, start=1)
SEQUENCE = spaces.Dict(things=spaces.Sequence(spaces.Dict(at=ITEM, kind=KIND), stack=True))
GRAPH = spaces.Dict(things=spaces.Graph(ITEM, KIND))
TWO = EnsembleOptions(count=2, sharing="none", atoms=None, support=1, quantiles=None, dropped=0)


def described(space, rows, **keys):
    return describe_observations(space, ignore, max_items=rows, **keys)


def tensors(observations, obs):
    return {key: torch.from_numpy(x) for key, x in observations.flatten(obs).items()}


@functools.cache
def model_of(kind, rows, values_actions):
    """The same weights for any number of `rows`."""
    config = compose("env=CartPole-v1", f"network={'attention' if kind == 'attention' else 'auto'}")
    actions = describe_actions(spaces.Discrete(rows))
    observations = described(GRAPH if kind == "graph" else SEQUENCE, rows)
    architecture = Architecture(
        observations=with_choice(observations, actions, "things"),
        actions=actions,
        network=config.run.network.model_copy(update={"shared": False}),
        normalizer=config.algo.obs_normalizer,
        head=HeadOptions(kind="categorical"),
        ensemble=TWO if values_actions else None,
    )
    model = (ActorQ if values_actions else ActorCritic)(architecture)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.3, generator=generator)
    model.actor.normalizer.parts[0].moments.mean.fill_(3)  # so that it would move the padding
    return model


def results(kind, rows, obs, count):
    """Each item's log-probability and Q-values, and the state's value."""
    model, q_model = model_of(kind, rows, False), model_of(kind, rows, True)
    seen = model.actor.see(tensors(model.architecture.observations, obs))
    distribution, value = model(seen)
    assert distribution.log_probs[0, max(count, 1) :].exp().sum() == 0
    each = torch.cat([distribution.log_probs, q_model.critic(seen)[:, 0, :, 0]])
    return each[:, :count], value


def observation(kind, at, random, order):
    kinds = np.random.default_rng(random).integers(1, 4, len(at))
    if kind != "graph":
        return {"things": {"at": at[order], "kind": kinds[order]}}
    links = np.random.default_rng(random).integers(max(len(at), 1), size=(len(at), 2))
    renamed = np.argsort(order)[links]
    return {"things": spaces.GraphInstance(at[order], kinds[order], renamed[order])}


@pytest.mark.parametrize("kind", ["pooling", "attention", "graph"])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(count=st.integers(0, 6), rows=st.sampled_from([7, 19]), seed=st.integers(0, 999))
def test_order_and_padding_change_nothing(kind, count, rows, seed):
    random = np.random.default_rng(seed)
    at, order = random.normal(size=(count, 2)), random.permutation(count)
    each, value = results(kind, 6, observation(kind, at, seed, np.arange(count)), count)
    shuffled, same = results(kind, rows, observation(kind, at, seed, order), count)
    assert_close(shuffled, each[:, order], rtol=1e-4, atol=1e-4)
    assert_close(same, value, rtol=1e-4, atol=1e-4)
    if count:
        other = results(kind, 6, observation(kind, at + 1, seed, np.arange(count)), count)[1]
        assert not torch.allclose(other, value)


def test_a_graphs_result_depends_on_its_edges_and_their_direction():
    def value(*links):
        graph = spaces.GraphInstance(np.eye(3, 2), np.ones(len(links), int), np.array(links))
        return float(results("graph", 6, {"things": graph}, 3)[1].detach())

    assert len({value([0, 1]), value([1, 0]), value([0, 2]), value()}) == 4


def test_attention_equals_torchs():
    options = compose("env=CartPole-v1").run.network
    ours = Transformer(8, 1, options)
    theirs = nn.TransformerEncoderLayer(8, 4, 16, 0.0, batch_first=True, norm_first=True)
    (block,) = ours.blocks
    theirs.self_attn.in_proj_weight = block.inward[1].weight
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = block.outward, *block.mlp[1::2]
    tokens, held = torch.randn(2, 5, 8), torch.arange(5) < torch.tensor([[2], [5]])
    assert_close(ours(tokens, held), ours.norm(theirs(tokens, src_key_padding_mask=~held)))


def test_the_normaliser_counts_each_tasks_items_and_leaves_padding_at_zero():
    space = spaces.Dict(things=spaces.Box(-9, 9, (4, 2)), held=spaces.MultiBinary(4))
    observations = described(space, 1, sets={"things": "held"}).plus({TASK: task_part(2)})
    options = compose("env=CartPole-v1", "algo.obs_normalizer.freeze_after=50").algo.obs_normalizer
    normalizer, random = ObservationNormalizer(observations, options), np.random.default_rng(0)
    things, held = random.normal(5, 2, (2, 10, 3, 4, 2)), random.random((2, 10, 3, 4)) < 0.6
    tasks, present = random.integers(2, size=(2, 10, 3)), random.random((2, 10, 3)) < 0.9
    things[~held] = np.nan
    for t in (0, 1, 0):  # the third round comes after 50 steps, though the second after 50 items
        obs = {"things": things[t].astype(np.float32), "held": held[t], TASK: tasks[t]}
        obs = {key: torch.from_numpy(x) for key, x in obs.items()}
        normalizer.update(obs, torch.from_numpy(present[t]))
    seen = normalizer({key: x.flatten(0, 1) for key, x in obs.items()})["things"].view(10, 3, 4, 2)
    assert (seen[~held[0]] == 0).all()
    for task in range(2):
        counted = things[held & (present & (tasks == task))[..., None]]
        own = held[0] & (tasks[0] == task)[..., None]
        expected = (things[0][own] - counted.mean(0)) / counted.std(0)
        np.testing.assert_allclose(seen[own], expected, atol=1e-4)


@pytest.mark.parametrize(
    "space",
    [
        SEQUENCE,
        GRAPH,
        spaces.Sequence(spaces.Tuple([KIND, spaces.MultiBinary(2)])),
        spaces.Tuple([KIND, spaces.Sequence(spaces.MultiDiscrete([2, 3]), stack=True)]),
    ],
    ids=["stacked", "graph", "tuple", "in a tuple"],
)
def test_gymnasiums_samples_come_back_from_their_padding(space):
    observations = described(space, 100)
    space.seed(0)
    for _ in range(10):
        sample = space.sample()
        row = {key: x[0] for key, x in observations.flatten(sample).items()}
        back = raw_observation(observations.parts, row, None)
        if space is GRAPH and sample["things"].edges is None:
            sample, back = sample["things"].nodes, back["things"].nodes
        np.testing.assert_equal(back, sample)


@pytest.mark.parametrize(
    ("space", "value", "cause"),
    [
        (
            SEQUENCE,
            {"at": np.zeros((4, 2)), "kind": [1] * 4},
            "'things' has 4 items.*max_items is 3",
        ),
        (SEQUENCE, {"at": np.zeros((2, 2)), "kind": [1]}, r"shape \(2,\), not \(1,\)"),
        (SEQUENCE, {"at": np.zeros((2, 1)), "kind": [1, 1]}, r"shape \(2, 2\), not \(2, 1\)"),
        (GRAPH, (np.zeros((2, 2)), [1], None), r"shape \(0,\), not \(1,\)"),
        (GRAPH, (np.zeros((2, 2)), [1], [[0, 2]]), "links a node outside 0 to 1"),
        (GRAPH, (np.zeros((2, 2)), [1] * 4, [[0, 1]] * 4), "'things.edges' has 4 items"),
    ],
)
def test_nothing_is_cut_off_or_broadcast(space, value, cause):
    with pytest.raises(BadInput, match=cause):
        described(space, 3).flatten({"things": value})


@pytest.mark.parametrize(
    ("mask", "keys", "cause"),
    [
        (spaces.Box(-np.inf, 0, (4,)), {}, "1 for an item and 0 for padding"),
        (spaces.MultiBinary(3), {}, "3 like rows"),
        (spaces.MultiBinary([4, 1]), {}, "one entry for each row"),
        (spaces.MultiBinary(4), {"sets": {"thing": "held"}}, "Did you mean things"),
        (spaces.MultiBinary(4), {"privileged": ["held"]}, "only some of the set"),
    ],
)
def test_a_padded_set_that_cannot_be_read_is_refused(mask, keys, cause):
    space = spaces.Dict(things=spaces.Box(0, 1, (4, 2)), held=mask, own=ITEM)
    with pytest.raises(BadInput, match=cause):
        described(space, 1, **{"sets": {"things": "held"}} | keys)
