from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rltrain.data.replay import DRAWS_PER_SAMPLE, Replay
from rltrain.data.rollout import Rollout

CPU, GAMMA = torch.device("cpu"), 0.9
LAYOUTS = {"name": ([1], torch.float32), "privileged": ([], torch.int64)}, ([], torch.int64)
ENDINGS = ["on"] * 4 + ["terminated", "truncated", "both", "cut by a resume"]


def play(endings):
    """A list of steps for each env. Every observation and action has a name of its own."""
    names, histories = iter(range(1, 10**6)), []
    for own in endings:
        obs, start, history = next(names), True, []
        for ending in own:
            step = {"obs": obs, "next_obs": next(names), "sample": next(names), "ending": ending}
            history.append(step | {"reward": np.sin(obs), "episode_start": start})
            start = ending != "on"
            obs = next(names) if start else step["next_obs"]
        histories.append(history)
    return histories


def filled(histories, size, round_steps=1):
    replay = Replay(size, len(histories), *LAYOUTS, CPU)
    for first in range(0, len(histories[0]), round_steps):
        steps = list(zip(*histories, strict=True))[first : first + round_steps]

        def column(read, steps=steps):
            return torch.tensor([[read(step) for step in row] for row in steps])

        def observations(key, column=column):
            names = column(lambda step: step[key])
            return {"name": names.float()[..., None], "privileged": -names}

        rollout = Rollout(
            obs=observations("obs"),
            next_obs=observations("next_obs"),
            sample=column(lambda step: step["sample"]),
            log_prob=column(lambda step: 0.0),
            reward=column(lambda step: float(step["reward"])),
            terminated=column(lambda step: step["ending"] in ("terminated", "both")),
            truncated=column(lambda step: step["ending"] in ("truncated", "both")),
            episode_start=column(lambda step: step["episode_start"]),
        )
        replay.add(rollout)
    return replay


def sample(replay, count, n_step=1):
    draws = np.random.default_rng(0).integers(2**62, size=(DRAWS_PER_SAMPLE, count))
    return replay.sample(torch.tensor(draws), torch.tensor(GAMMA), n_step)


def oracle(history, capacity, n_step):
    """The transitions that a ring should hold, by observation. An episode's end takes a slot."""
    expected, used = {}, 0
    for index in reversed(range(len(history))):
        used += 1 + (index < len(history) - 1 and history[index]["ending"] != "on")
        if used > capacity:
            break
        window = []
        for step in history[index : index + n_step]:
            window.append(step)
            if step["ending"] != "on":
                break
        reward = sum(GAMMA**k * step["reward"] for k, step in enumerate(window))
        discount = 0 if window[-1]["ending"] in ("terminated", "both") else GAMMA ** len(window)
        expected[window[0]["obs"]] = window[0]["sample"], reward, discount, window[-1]["next_obs"]
    return expected


@given(st.data(), st.integers(1, 3), st.integers(1, 12), st.integers(1, 6), st.integers(1, 30))
def test_it_holds_what_a_list_would(data, envs, capacity, n_step, steps):
    own_endings = st.lists(st.sampled_from(ENDINGS), min_size=steps, max_size=steps)
    histories = play([data.draw(own_endings) for _ in range(envs)])
    replay = filled(histories, capacity * envs, round_steps=data.draw(st.integers(1, 5)))
    expected = {k: v for h in histories for k, v in oracle(h, capacity, n_step).items()}

    batch = sample(replay, 1_000, n_step)

    names = batch.obs["name"][:, 0].long()
    assert set(names.tolist()) == set(expected)
    columns = batch.sample, batch.reward, batch.discount, batch.next_obs["name"][:, 0]
    actual = torch.stack([column.double() for column in columns], 1)
    np.testing.assert_allclose(actual, [expected[name] for name in names.tolist()], atol=1e-5)
    assert torch.equal(batch.obs["privileged"], -names)
    assert torch.equal(batch.next_obs["privileged"], -batch.next_obs["name"][:, 0].long())


def test_steps_are_drawn_evenly_whether_or_not_they_end_an_episode():
    replay = filled(play([(["on"] * 6 + ["terminated"]) * 9] * 2), size=80)
    counts = Counter(sample(replay, 50_000).obs["name"].flatten().tolist())
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_it_takes_the_memory_that_it_states_and_saves_only_what_is_used(tmp_path):
    replay = filled(play([["on"] * 30]), size=20)
    assert sum(ring.nbytes for ring in replay.state_dict()["rings"].values()) == 21 * 25
    assert Replay.bytes_needed(20, 1, *LAYOUTS) == 21 * 25
    torch.save(filled(play([["on"] * 30]), size=10**6).state_dict(), tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 10_000


def test_a_replay_on_the_host_gives_batches_to_another_device(build):
    words = "algo=sac", "env=Pendulum-v1", "device.training=cpu:0", "algo.buffer_on=host"
    trainer = build(*words).trainer
    experience, seen = trainer.algorithm.experience, set()
    for _ in range(2):
        rollout, _ = trainer.collector.collect()
        seen |= set(rollout.reward.flatten().tolist())
        batches = [experience.batch().reward.tolist() for _ in experience.add(rollout)]
    assert len(batches) == len(set(map(tuple, batches))) == 4
    assert all(
        reward == pytest.approx(min(seen, key=lambda r: abs(r - reward))) for reward in batches[0]
    )
    assert experience.batch().sample.data_ptr() == experience.batch().sample.data_ptr()
