"""A row in which no step was taken counts in no loss, normaliser or score."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.compile.recording import record
from rltrain.data.episodes import EpisodeTally
from rltrain.networks.normalizers import ReturnScale, RewardNormalizer
from tests.algorithms.rounds import algorithm_like, each_column
from tests.helpers import feature, mixed

SHORT = "env.max_episode_steps=3"
TASKS = "env.tasks=[Pendulum-v1,Pendulum-v1]"
NORMALIZED = "algo.normalize_obs=true", "algo.normalize_reward=true"
_CASES = [
    ["env=CartPole-v1", SHORT],
    [TASKS, SHORT, "algo.squash=true", "network.shared=true"],
    ["env=Pendulum-v1", SHORT, "network=lstm", "network.memory_size=4", "algo.context_length=4"],
    [feature("Toll"), "algo.cost_limit=1", "env.kwargs.length=3"],
    [*mixed("image", "discrete"), SHORT],
    ["algo=sac", TASKS, SHORT, *NORMALIZED, "algo.n_step=2", "algo.critic.atoms=11"],
    ["algo=td3", "env=Pendulum-v1", SHORT, *NORMALIZED],
    ["algo=dqn", *mixed("vector", "discrete"), SHORT, *NORMALIZED, "env.frame_stack=2"],
]
CASES = [
    [*words, "algo.updates_per_step=0.5" if "algo=" in words[0] else "algo.epochs=1"]
    for words in _CASES
]


def collected(trainer, count):
    return [each_column(trainer.collector.collect(), torch.clone) for _ in range(count)]


def leaving_out_episodes(rollouts):
    """Every third episode is absent, and the envs take turns at that."""
    starts = torch.cat([rollout.episode_start for rollout in rollouts])
    present = (starts.cumsum(0) + torch.arange(starts.shape[1])) % 3 != 1
    own = present.chunk(len(rollouts))
    return [replace(r, present=rows) for r, rows in zip(rollouts, own, strict=True)]


def with_garbage(rollout):
    def spoil(column):
        garbage = ~column if column.dtype == torch.bool else torch.full_like(column, 99)
        garbage = garbage * torch.nan if column.is_floating_point() else garbage
        garbage[rollout.present] = column[rollout.present]
        return garbage

    spoiled = each_column(rollout, spoil)
    if spoiled.carry is not None:
        spoiled.carry[~rollout.present[0]] = torch.nan
    return spoiled


def learned(trainer, words, rollouts, compiled=False, **changes):
    absent_rows = rollouts[0].present is not None
    algorithm, setup = algorithm_like(trainer, words, absent_rows=absent_rows, **changes)
    if compiled:
        setup.compiler.compile()
    for rollout in rollouts:
        algorithm.update(rollout, 0.0)
    return {"model": algorithm.model.state_dict(), "metrics": algorithm.take_metrics()}, setup


@pytest.mark.parametrize("words", CASES, ids=" ".join)
def test_garbage_in_absent_rows_changes_nothing(build, words):
    trainer = build(*words).trainer
    whole = collected(trainer, 3)
    rollouts = leaving_out_episodes(whole)
    clean, setup = learned(trainer, words, rollouts)
    spoiled, _ = learned(trainer, words, [with_garbage(rollout) for rollout in rollouts])
    assert_close(spoiled, clean, rtol=0, atol=0)
    assert clean["metrics"]["grad_norm"] > 0
    assert clean["metrics"] != learned(trainer, words, whole)[0]["metrics"]
    for program in setup.compiler.programs:
        record(program.function)


@pytest.mark.parametrize("words", [CASES[0], CASES[2], CASES[3], CASES[6]], ids=" ".join)
def test_an_env_that_is_always_absent_might_as_well_not_be_there(build, words):
    trainer = build(*words).trainer
    rollouts = collected(trainer, 3)
    present = torch.tensor([False, True]).expand_as(rollouts[0].reward)
    beside = [with_garbage(replace(rollout, present=present)) for rollout in rollouts]
    alone = [each_column(rollout, lambda column: column[:, 1:]) for rollout in rollouts]
    alone = [r if r.carry is None else replace(r, carry=r.carry[1:]) for r in alone]
    words = [*words, "algo.batch_size=8", *["algo.warmup_steps=0"] * ("algo=td3" in words)]
    expected, _ = learned(trainer, words, alone, num_envs=1)
    assert_close(learned(trainer, words, beside)[0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("words", [CASES[0], CASES[6]], ids=" ".join)
def test_compiled_updates_leave_absent_rows_out_too(build, words):
    trainer = build(*words).trainer
    rollouts = [with_garbage(rollout) for rollout in leaving_out_episodes(collected(trainer, 3))]
    eager, compiled = (learned(trainer, words, rollouts, how)[0] for how in (False, True))
    assert_close(compiled, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("words", [CASES[2], CASES[5]], ids=" ".join)
def test_rounds_without_any_present_row_teach_nothing(build, words):
    trainer = build(*words).trainer
    rollouts = collected(trainer, 3)
    nobody = torch.zeros_like(rollouts[0].terminated)
    result, _ = learned(
        trainer, words, [with_garbage(replace(r, present=nobody)) for r in rollouts]
    )
    untrained = algorithm_like(trainer, words)[0].model
    parameters = dict(untrained.named_parameters())
    assert_close({name: result["model"][name] for name in parameters}, parameters, rtol=0, atol=0)
    assert all(tensor.isfinite().all() for tensor in result["model"].values())
    assert not any(name.endswith("loss") for name in result["metrics"])


def test_a_running_return_passes_over_absent_rows_unchanged(build):
    def column(*values):
        return torch.tensor(values)[:, None]

    rollout = replace(
        build("env=CartPole-v1").trainer.collector.collect(),
        present=column(True, True, False, True),
        episode_start=column(True, False, True, True),
        terminated=column(False, False, True, False),  # a time limit ends the first episode
    )
    scale = ReturnScale()
    RewardNormalizer(scale, 1, 0.5, largest_value=1.0).update(rollout, column(4, 4, torch.nan, 4))
    assert scale.moments.count == 3
    assert scale.moments.mean.item() == pytest.approx((4 + 6 + 4) / 3)
    assert scale.peak == 4 + 0.5 * 6


def test_an_episodes_score_leaves_out_absent_rows():
    tally = EpisodeTally(envs=2, tasks=1, gamma=0.5)
    for reward, present in (
        ([np.nan, 1], [False, True]),
        ([2, 1], [True, True]),
        ([2, 1], [True] * 2),
    ):
        tally.add(np.array(reward), np.array(reward), np.array(present))
    scores = "return", "length", "discounted_return", "cost", "discounted_cost"
    episodes = [tally.finish(env, {}) for env in range(2)]
    assert [[each[name] for name in scores] for each in episodes] == [
        [4, 2, 3, 4, 3],
        [3, 3, 1.75, 3, 1.75],
    ]
