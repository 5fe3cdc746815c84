"""The bonus for what is new."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.errors import BadInput
from tests.helpers import BRIEF, column, feature, game, info, mixed, small, weights

CORRIDOR = feature("Corridor"), "env.workers=0", "eval.every=0", "eval.final_episodes=5"
OWN = """
import torch

class Left:
    def __init__(self, setup, sign=1.0):
        self.sign, self.rounds = sign, 0

    def __call__(self, rollout):
        self.rounds += 1
        torch.ones((), requires_grad=True).square().backward()  # as one that learns would
        return self.sign * (1000.0 * (rollout.sample == 0) + self.rounds)

    def state_dict(self):
        return {"rounds": self.rounds}

    def load_state_dict(self, state):
        self.rounds = state["rounds"]

class Forgetful:
    def __call__(self, rollout):
        return rollout.reward

class Endless(Left):
    def __call__(self, rollout):
        return rollout.reward / 0

class Flat(Left):
    def __call__(self, rollout):
        return rollout.reward.flatten()
"""


def own(name):
    Path("bonus.py").write_text(OWN, encoding="utf-8")
    return f"algo.curiosity._target_=./bonus.py:{name}"


@pytest.mark.parametrize("words", [CORRIDOR, mixed("things", "discrete")], ids=["cells", "sets"])
def test_the_bonus_is_the_gain_in_novelty_at_a_first_visit(build, words):
    sizes = "algo.rollout_steps=256", "env.max_items=4"  # two spans
    trainer = build(*words, *sizes, "algo.curiosity=true").trainer
    bonus, seen, paid = trainer.algorithm._curiosity.bonus, [set(), set()], []
    bonus._rate.zero_()
    for _ in range(2):  # episodes go on from one round into the next
        rollout = trainer.collector.collect()
        found = bonus(rollout)
        before, after = (
            bonus.novelty({key: x.flatten(0, 1) for key, x in obs.items()}).detach().sqrt()
            for obs in (rollout.obs, rollout.next_obs)
        )
        for row, (t, env) in enumerate(np.ndindex(256, 2)):
            if rollout.episode_start[t, env]:
                seen[env].clear()
            key = repr([rollout.next_obs[key][t, env].tolist() for key in bonus._obs])
            gain = 0 if key in seen[env] else max(float(after[row] - before[row] / 2), 0)
            assert float(found[t, env]) == pytest.approx(gain, abs=1e-5)
            seen[env].add(key)
            paid.append(gain > 0)
    assert 0.05 < np.mean(paid) < 1


def test_what_has_been_seen_loses_its_novelty(build):
    trainer = build(*CORRIDOR, "algo.rollout_steps=128", "algo.curiosity=true").trainer
    bonus, rollout = trainer.algorithm._curiosity.bonus, trainer.collector.collect()
    for _ in range(50):
        bonus(rollout)
    start, far_end = bonus.novelty({"obs": torch.tensor([0, 19])})
    assert far_end > 10 * start


@pytest.mark.parametrize(
    "words",
    [
        [
            *("env.kwargs.length=30", "env.kwargs.limit=45", "algo.entropy_weight=0.01"),
            *("algo.rollout_steps=128", "algo.batch_size=64", "steps=16000"),
        ],
        [
            *("algo=dqn", "algo.n_step=3", "algo.gamma=0.9", "algo.target_every=50"),
            *("algo.batch_size=32", "steps=8000"),
        ],
    ],
    ids=["ppo", "dqn"],
)
def test_it_finds_a_reward_that_chance_does_not(cli, words):
    words = *words, "algo.lr=3e-3"
    cli(*small(*CORRIDOR, *words), "algo.curiosity=true", "dir=curious")
    cli(*small(*CORRIDOR, *words), "dir=control")
    assert info("curious")["final_evaluation"]["return_mean"] == 1
    assert set(column("curious/episodes.csv", "return")) == {0, 1}  # no score counts the bonus
    assert set(column("control/episodes.csv", "return")) == {0}


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(
    ("wage", "setting", "fades"), [(1, "true", True), (-1, "true", False), (1, "0.03", False)]
)
def test_dense_rewards_switch_off_a_bonus_without_a_weight(cli, algo, wage, setting, fades):
    words = *small(f"algo={algo}", *CORRIDOR), f"env.kwargs.wage={wage}", "algo.rollout_steps=128"
    words += "steps=1024", "algo.epochs=1" if algo == "ppo" else "algo.updates_per_step=0.05"
    said = cli(*words, f"algo.curiosity={setting}", "dir=curious")
    cli(*words, "dir=control")
    pairs = zip(weights("curious").values(), weights("control").values(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs) == fades
    assert ("adds no bonus" in said.out + said.err) == fades


def test_the_bonus_fades_with_the_share_of_rewarded_steps(build):
    trainer = build(*CORRIDOR, "algo.curiosity=true", "steps=1e9").trainer
    curiosity, rollout = trainer.algorithm._curiosity, trainer.collector.collect()
    rollout.reward.fill_(0.1)[4:] = -1
    for steps in (16, 4, 12, 16):  # 16 of their 48 are rewarded, though the mean share is 0.46
        present = (torch.arange(16) < steps)[:, None].expand(16, 2)
        curiosity.score(replace(rollout, present=present))
    state = curiosity.state_dict()
    resumed = build(*CORRIDOR, "algo.curiosity=true", "steps=1e9").trainer.algorithm._curiosity
    resumed.load_state_dict(state)
    assert [float(x.weighted(1)) for x in (curiosity, resumed)] == pytest.approx([0.01] * 2, 0.01)


@pytest.mark.parametrize(("version", "fades"), [(5, False), (6, True)])
def test_a_run_from_before_the_fading_keeps_its_bonus(cli, version, fades):
    cli(*small(*CORRIDOR, "env.kwargs.wage=1", "algo.curiosity=true", "steps=32"), "dir=run")
    (path,) = Path("run/checkpoints").glob("*.pt")
    if version == 5:
        contents = torch.load(path) | {"format_version": 5}
        del contents["state"]["algorithm"]["curiosity"]["rewarded"]
        torch.save(contents, path)
    said = cli("resume", "run", "steps=1024")
    assert ("adds no bonus" in said.out + said.err) == fades


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(("sign", "length"), [(1, 30), (-1, 20)])
def test_a_users_bonus_steers_the_policy(cli, algo, sign, length):
    words = own("Left"), f"algo.curiosity.sign={sign}", "algo.curiosity.weight=1", "algo.gamma=0.5"
    corridor = (
        *CORRIDOR,
        "env.kwargs.length=20",
        "env.kwargs.limit=30",
        "env.kwargs.alternates=false",
    )
    cli(*small(f"algo={algo}", *corridor, *words, "algo.lr=1e-2"), "steps=400", "dir=run")
    assert info("run")["final_evaluation"]["length_mean"] == length


@pytest.mark.parametrize("algo", ["ppo", "sac"])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_resume_is_exact(cli, algo, is_own):
    bonus = [own("Left"), "algo.curiosity.weight=1"] if is_own else ["algo.curiosity.weight=0.5"]
    words = small(f"algo={algo}", "env=CartPole-v1", *bonus, "algo.lr=1e-3", "eval.episodes=0")
    cli(*words, "steps=96", "dir=whole")
    cli(*words, "steps=32", "dir=parts")
    cli("resume", "parts", "steps=96")
    assert_close(weights("parts"), weights("whole"), rtol=0, atol=0)


def test_a_run_in_stretches_equals_one_in_rounds(cli, monkeypatch):
    words = small("algo=td3", "env=Pendulum-v1", "algo.curiosity=true", "algo.rollout_steps=1")
    words += "steps=200", "eval.episodes=0", "device.compile=true", "env.workers=0"
    cli(*words, "dir=stretches")
    monkeypatch.setattr("rltrain.training.collectors.suits_stretches", lambda *_: False)
    cli(*words, "dir=rounds")
    assert_close(weights("stretches"), weights("rounds"), rtol=0, atol=0)


def test_agents_that_are_out_of_the_game_spoil_nothing(cli):
    cli(*small(game("Nim"), "algo.curiosity=true"), *BRIEF, "dir=run")
    assert all(torch.isfinite(x).all() for x in weights("run").values())
    assert min(column("run/metrics.csv", "train/grad_norm")) > 0


def test_a_bonus_that_cannot_work_is_refused(build, cli):
    with pytest.raises(BadInput, match="state_dict"):
        build("env=CartPole-v1", own("Forgetful"))
    with pytest.raises(BadInput, match=r"algo\.curiosity\.weight"):
        build("env=CartPole-v1", own("Left"), "algo.curiosity.weight=-1")
    assert "(16, 2), not (32,)" in cli(*small("env=CartPole-v1", own("Flat")), *BRIEF, expect=1).err
    assert (
        "Endless gave NaN" in cli(*small("env=CartPole-v1", own("Endless")), *BRIEF, expect=1).err
    )
