from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rltrain.data.batch import Places
from rltrain.data.replay import DRAWS_PER_SAMPLE, Column, Replay
from rltrain.data.rollout import Rollout

CPU, GAMMA = torch.device("cpu"), 0.9
ENDINGS = ["on"] * 4 + ["terminated", "truncated", "both", "cut by a resume", "lost a life"]
TERMINAL = "terminated", "both", "lost a life"
COLUMNS = {
    "negated": Column(([], torch.float32), lambda rollout: -rollout.reward, summed=True),
    "successor": Column(([], torch.int64), lambda rollout: rollout.sample + 1),
}


def layouts(frames=1):
    obs = {"name": ([frames], torch.float32), "privileged": ([], torch.int64)}
    return obs, ([], torch.int64), ["name"] * (frames > 1)


def play(endings, frames=1):
    """A list of steps for each env. Every frame and action has a name of its own."""
    names, histories = iter(range(1, 10**6)), []
    for own in endings:
        obs, start, history = tuple(islice(names, frames)), True, []
        for ending in own:
            step = {"obs": obs, "next_obs": (*obs[1:], next(names)), "sample": next(names)}
            history.append(
                step | {"reward": np.sin(obs[-1]), "episode_start": start, "ending": ending}
            )
            start = ending not in ("on", "lost a life")
            obs = tuple(islice(names, frames)) if start else step["next_obs"]
        histories.append(history)
    return histories


def with_gaps(histories, gaps):
    """Absent rows before each episode, as many as `gaps` gives, and after an env's last step."""
    absent = histories[0][0] | {"reward": np.nan, "episode_start": True, "absent": True}
    rows = [[] for _ in histories]
    for own, history in zip(rows, histories, strict=True):
        for step in history:
            own += [*[absent] * (step["episode_start"] and gaps()), step]
    return [own + [absent] * (max(map(len, rows)) + 1 - len(own)) for own in rows]


def filled(histories, size, round_steps=1):
    absent_rows, frames = "absent" in histories[0][-1], len(histories[0][0]["obs"])
    replay = Replay(size, len(histories), *layouts(frames), CPU, COLUMNS, absent_rows)
    for first in range(0, len(histories[0]), round_steps):
        steps = list(zip(*histories, strict=True))[first : first + round_steps]

        def column(read, steps=steps):
            return torch.tensor([[read(step) for step in row] for row in steps])

        def observations(key, column=column):
            names = column(lambda step: step[key])
            return {"name": names.float(), "privileged": -names[..., -1]}

        rollout = Rollout(
            obs=observations("obs"),
            next_obs=observations("next_obs"),
            sample=column(lambda step: step["sample"]),
            log_prob=column(lambda step: 0.0),
            reward=column(lambda step: float(step["reward"])),
            cost=column(lambda step: 0.0),
            terminated=column(lambda step: step["ending"] in TERMINAL),
            truncated=column(lambda step: step["ending"] in ("truncated", "both")),
            episode_start=column(lambda step: step["episode_start"]),
            present=column(lambda step: "absent" not in step) if absent_rows else None,
        )
        replay.add(rollout)
    return replay


def sample(replay, count, n_step=1):
    draws = np.random.default_rng(0).integers(2**62, size=(DRAWS_PER_SAMPLE, count))
    return replay.transitions(replay.draw(torch.tensor(draws)), torch.tensor(GAMMA), n_step)


def oracle(history, capacity, n_step):
    """What a ring should hold, by observation. Between episodes, each frame takes a slot."""
    expected, used, frames = {}, 0, len(history[0]["obs"])
    for index in reversed(range(len(history))):
        used += 1 + frames * (index < len(history) - 1 and history[index + 1]["episode_start"])
        if used > capacity:
            break
        window = []
        for step in history[index : index + n_step]:
            window.append(step)
            if step["ending"] != "on":
                break
        reward = sum(GAMMA**k * step["reward"] for k, step in enumerate(window))
        discount = 0 if window[-1]["ending"] in TERMINAL else GAMMA ** len(window)
        expected[window[0]["obs"]] = window[0]["sample"], reward, discount, *window[-1]["next_obs"]
    return expected


@pytest.mark.parametrize("absent_rows", [False, True])
@given(st.data(), st.integers(1, 3), st.integers(1, 12), st.integers(1, 6), st.integers(1, 30))
def test_it_holds_what_a_list_would(absent_rows, data, envs, capacity, n_step, steps):
    own_endings = st.lists(st.sampled_from(ENDINGS), min_size=steps, max_size=steps)
    histories = play([data.draw(own_endings) for _ in range(envs)], data.draw(st.integers(1, 4)))
    rows = with_gaps(histories, lambda: data.draw(st.integers(0, 3))) if absent_rows else histories
    replay = filled(rows, capacity * envs, round_steps=data.draw(st.integers(1, 5)))
    expected = {k: v for h in histories for k, v in oracle(h, capacity, n_step).items()}

    batch = sample(replay, 1_000, n_step)

    names = list(map(tuple, batch.obs["name"].long().tolist()))
    assert set(names) == set(expected)
    columns = batch.sample, batch.reward, batch.discount, *batch.next_obs["name"].T
    actual = torch.stack([column.double() for column in columns], 1)
    np.testing.assert_allclose(actual, [expected[name] for name in names], atol=1e-5)
    for obs in (batch.obs, batch.next_obs):
        assert torch.equal(obs["privileged"], -obs["name"][:, -1].long())
    assert torch.equal(batch.columns["negated"], -batch.reward)
    assert torch.equal(batch.columns["successor"], batch.sample + 1)
    everywhere = Places(torch.arange(envs)[:, None], torch.arange(-5, 200))
    assert replay.has_step(everywhere).sum() == len(expected)


def test_steps_are_drawn_evenly_whether_or_not_they_end_an_episode():
    replay = filled(play([(["on"] * 6 + ["terminated"]) * 9] * 2), size=80)
    counts = Counter(sample(replay, 50_000).obs["name"].flatten().tolist())
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_steps_are_drawn_evenly_from_rings_that_fill_at_different_rates():
    histories = play([["on"] * 40, [], ["on"] * 5, ["on"] * 20])
    replay = filled(with_gaps(histories, lambda: 2), size=4 * 30)
    counts = Counter(sample(replay, 50_000).obs["name"].flatten().tolist())
    assert len(counts) == 30 + 5 + 20
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_it_takes_the_memory_that_it_states_and_saves_only_what_is_used(tmp_path):
    replay = filled(play([["on"] * 30]), size=20)
    assert sum(ring.nbytes for ring in replay.state_dict()["rings"].values()) == 21 * 37
    assert Replay.bytes_needed(20, 1, *layouts(), COLUMNS) == 21 * 37
    assert Replay.bytes_needed(20, 1, *layouts()) == 21 * 25
    assert Replay.bytes_needed(20, 1, *layouts(frames=4)) == 24 * 25
    torch.save(filled(play([["on"] * 30]), size=10**6).state_dict(), tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 10_000


def test_a_replay_on_the_host_gives_batches_to_another_device(build):
    words = "algo=sac", "env=Pendulum-v1", "device.training=cpu:0", "algo.buffer_on=host"
    trainer = build(*words).trainer
    experience, seen = trainer.algorithm.experience, set()
    for _ in range(2):
        rollout = trainer.collector.collect()
        seen |= set(rollout.reward.flatten().tolist())
        batches = [experience.batch().reward.tolist() for _ in experience.add(rollout)]
    assert len(batches) == len(set(map(tuple, batches))) == 4
    assert all(
        reward == pytest.approx(min(seen, key=lambda r: abs(r - reward))) for reward in batches[0]
    )
    assert experience.batch().sample.data_ptr() == experience.batch().sample.data_ptr()
