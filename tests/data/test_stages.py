"""Priorities, hindsight and sequences, against lists of the steps that were played."""

from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rltrain.compile.compiler import Compiler
from rltrain.data import Column, Replay, Rollout, SamplerSetup, Uniform
from rltrain.data.hindsight import EPISODE, EPISODE_LAYOUT, EpisodeIndex, GoalOptions, Hindsight
from rltrain.data.prioritized import Prioritized, PriorityOptions, SumTree
from rltrain.data.samplers import Sequences
from rltrain.runtime.draws import Draws

CPU, GAMMA, ENVS = torch.device("cpu"), 0.5, 2
ENDINGS = st.lists(st.sampled_from("....gct"), min_size=8, max_size=40)
quick = settings(max_examples=20)


def played(endings):
    """Each env's steps. A letter ends an episode: by its goal, a crash, or the time limit.

    Every state has its own number, and a step is named after the state that it leaves.
    """
    histories, name = [], 0
    for env in range(ENVS):
        history, episode = [], []
        for ending in endings[env : len(endings) // ENVS * ENVS : ENVS]:
            name += 1 if episode else 10
            step = SimpleNamespace(name=name, ending=ending, episode=episode, age=len(episode))
            step.goal = name + 1 if ending == "g" else -1
            history.append(step), episode.append(step)
            episode = episode if ending == "." else []
        histories.append(history)
    return histories


def rollout_of(steps, frames):
    def column(read):
        return torch.tensor([[read(step) for step in steps]])

    def observation(after):
        ages = np.arange(1 - frames, 1) if frames > 1 else 0
        achieved = column(lambda step: np.float32(step.name + after + ages).tolist())
        desired = column(lambda step: np.float32(step.goal + 0 * ages).tolist())
        return {"achieved_goal": achieved, "desired_goal": desired}

    return Rollout(
        obs=observation(0),
        next_obs=observation(1),
        sample=column(lambda step: step.name),
        log_prob=column(lambda step: 0.0),
        reward=column(lambda step: 100.0),
        cost=column(lambda step: 0.0),
        terminated=column(lambda step: step.ending in "gc"),
        truncated=column(lambda step: step.ending == "t"),
        episode_start=column(lambda step: step.age == 0),
    )


def make_setup(size, frames, batch_size, n_step=1, columns=None):
    obs = dict.fromkeys(["achieved_goal", "desired_goal"], ([frames] * (frames > 1), torch.float32))
    replay = Replay(size, ENVS, obs, ([], torch.int64), list(obs) * (frames > 1), CPU, columns)
    draws = Draws(np.random.default_rng(0), CPU)
    return SamplerSetup(replay, draws, batch_size, torch.tensor(GAMMA), n_step)


def fill(setup, histories, then=lambda rollout, progress: None):
    """Returns the steps that the replay still holds, by name."""
    for steps in zip(*histories, strict=True):
        setup.replay.add(rollout := rollout_of(steps, setup.replay.frames))
        then(rollout, 0.0)
    setup.draws.redraw()
    held = {}
    for history in histories:
        room = setup.replay.capacity
        for step in reversed(history):
            if room > 0:
                held[step.name] = step
            room -= 1 + setup.replay.frames * (step.age == 0)
    return held


def newest(part):
    return part.reshape(len(part), -1)[:, -1].tolist()


def test_a_tree_draws_in_proportion_and_never_a_weight_of_zero():
    tree, generator = SumTree(5000, CPU), torch.Generator().manual_seed(0)
    items, weights = torch.tensor([0, 15, 16, 300, 4095, 4999]), torch.tensor([1, 2, 3, 4, 5, 9.0])
    tree.write(torch.arange(5000), torch.full([5000], 1e9))
    tree.write(torch.arange(5000), torch.zeros(5000))
    tree.write(items, weights)
    uniforms = torch.rand(tree.depth, 6000, generator=generator)
    uniforms[:, :2] = torch.tensor([0.0, 1.0])
    counts = Counter(tree.draw(uniforms).tolist())
    assert sorted(counts) == items.tolist()
    assert stats.chisquare([counts[i] for i in items.tolist()], weights * 250).pvalue > 0.01
    assert SumTree(10**6, CPU).depth == 5


@quick
@given(ENDINGS, st.integers(8, 30), st.integers(1, 3))
def test_priorities_follow_the_losses_through_wrap_around(endings, size, frames):
    setup, histories = make_setup(size, frames, batch_size=2000), played(endings)
    sampler = Prioritized(setup, PriorityOptions(exponent=0.5, correction=0.5), 1, Compiler())
    early = fill(setup, [history[:-2] for history in histories], sampler.stored)
    batch = sampler.sample()
    assert set(batch.sample.tolist()) == set(early)
    sampler.report(batch, (1.0 + batch.sample % 3) ** 2)
    sampler.report(batch, torch.full([2000], torch.nan))

    fill(setup, [history[-2:] for history in histories], sampler.stored)
    with mock.patch.object(setup.replay, "add"):
        held = fill(setup, histories)
    largest = max(1 + name % 3 for name in early)
    priorities = {name: 1 + name % 3 if name in early else largest for name in held}
    batch = sampler.sample()
    counts, expected = Counter(batch.sample.tolist()), np.array(list(priorities.values()))
    assert set(counts) == set(held)
    expected = 2000 * expected / expected.sum()
    assert stats.chisquare([counts[name] for name in held], expected).pvalue > 1e-4
    weights = [(min(priorities.values()) / priorities[n]) ** 0.5 for n in batch.sample.tolist()]
    np.testing.assert_allclose(batch.weight, weights, rtol=1e-4)


def judge(achieved, desired, tasks):
    """A goal is reached from one state short of it already, so a return can stop early."""
    return (achieved - desired)[:, 0], (desired - achieved <= 1)[:, 0] & (desired[:, 0] > 0)


@quick
@given(ENDINGS, st.integers(8, 30), st.integers(1, 2), st.integers(1, 4), st.booleans())
def test_goals_come_from_later_in_the_episode_and_every_step_is_judged_anew(
    endings, size, frames, n_step, final
):
    columns = {EPISODE: Column(EPISODE_LAYOUT, lambda rollout: episodes.count(rollout))}
    setup = make_setup(size, frames, 800, n_step, columns)
    episodes, sampler = EpisodeIndex(setup.replay.slots, ENVS, CPU), Uniform(setup)
    options = GoalOptions(strategy="final" if final else "future", share=0.9)
    stage, held = Hindsight(setup, options, episodes, judge), fill(setup, played(endings))
    batch, plain = stage(sampler.sample()), sampler.sample()
    assert torch.equal(batch.obs["desired_goal"][:720], batch.next_obs["desired_goal"][:720])
    for own, unchanged in zip(batch.tensors(), plain.tensors(), strict=True):
        assert torch.equal(own[720:], unchanged[720:])

    goals, reached = newest(batch.obs["desired_goal"]), newest(batch.next_obs["achieved_goal"])
    rows = zip(batch.sample.tolist(), goals, reached, batch.reward, batch.discount, strict=True)
    offsets = set()
    for name, goal, last, reward, discount in list(rows)[:720:3]:
        rest = held[name].episode[held[name].age :]
        assert goal in [step.name + 1 for step in (rest[-1:] if final else rest)]
        offsets.add(goal - name)
        expected, factor = 0.0, 1.0
        for step in rest[:n_step]:
            expected += factor * (step.name + 1 - goal)
            factor *= 0 if goal - step.name <= 2 or step.ending == "c" else GAMMA
            if not factor:
                break
        assert (last, reward, discount) == (step.name + 1, expected, factor)
    longest = max(len(step.episode) - step.age for step in held.values())
    assert final or offsets >= set(range(1, min(longest, 3) + 1))


def test_a_termination_stays_only_if_the_old_goal_did_not_cause_it():
    columns = {EPISODE: Column(EPISODE_LAYOUT, lambda rollout: episodes.count(rollout))}
    setup = make_setup(8, 1, 50, 1, columns)
    episodes, sampler = EpisodeIndex(setup.replay.slots, ENVS, CPU), Uniform(setup)
    calls = iter([False, True])  # no new goal ends anything, and then the old goals are judged

    def only_old(achieved, desired, tasks):
        return tasks * 0, (achieved == desired)[:, 0] & next(calls)

    stage = Hindsight(setup, GoalOptions(strategy="future", share=1.0), episodes, only_old)
    held, batch = fill(setup, played("gc")), stage(sampler.sample())
    endings = [held[name].ending for name in batch.sample.tolist()]
    assert set(zip(endings, batch.discount.tolist(), strict=True)) == {("g", GAMMA), ("c", 0.0)}


@quick
@given(ENDINGS, st.integers(8, 30), st.integers(1, 2), st.integers(1, 3), st.integers(0, 3))
def test_a_memory_reads_only_its_own_episode_in_order(endings, size, frames, n_step, burn_in):
    setup = make_setup(size, frames, 20, n_step)
    sampler, held = Uniform(setup), fill(setup, played(endings))
    batch = Sequences(setup, 4, burn_in)(sampler.sample())
    context = batch.context
    names, starts = newest(context.obs["achieved_goal"]), context.starts.flatten().tolist()

    def remembered(row):
        return [names[row]] if starts[row] or row < 20 else [*remembered(row - 20), names[row]]

    assert batch.weight[:20].all()
    for row in batch.weight.nonzero().flatten().tolist():
        step = held[batch.sample[row].item()]
        past = [earlier.name for earlier in step.episode[: step.age + 1] if earlier.name in held]
        past = past[-(burn_in + row // 20 + 1) :]
        assert remembered(context.rows.start + row) == past
        steps = min(n_step, len(step.episode) - step.age)
        later = [step.name + 1 + count for count in range(steps)]
        assert remembered(context.next_rows[row].item()) == past + later
        assert batch.reward[row] == pytest.approx(sum(100 * GAMMA**k for k in range(steps)))
