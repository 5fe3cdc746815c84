"""Each diagnosis fires on a run that is broken in that way, and none on a healthy one."""

import re
from pathlib import Path

import pytest

from rltrain.training.diagnosis import Ending, diagnose
from tests.helpers import compose, feature, replay_env

QUIET = "env.workers=0", "env.isolate=false", "eval.final_episodes=20", "device.threads=1"


def diagnoses(cli, *words):
    return re.findall(r"Diagnosis: (.*)", cli(*words, *QUIET).err)


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ([feature("Corridor"), "steps=3000"], "No reward was ever seen.*algo.curiosity=true"),
        ([feature("Corridor"), "env.kwargs.wage=0.01", "steps=3000"], "algo.curiosity=0.03"),
        (
            [feature("Cue"), "env.kwargs.wait=1", "steps=8000"],
            "the critic explains almost none of it.*network=lstm",
        ),
        (
            ["algo=td3", "env=Pendulum-v1", "algo.lr=1", "steps=6000"],
            "100% of the actions sit at their bounds.*algo.normalize_obs=true",
        ),
        (
            ["env=CartPole-v1", "preset=none", "algo.lr=1e-4", "steps=10000"],
            "still rising.*steps=20480",
        ),
    ],
    ids=["no reward", "only a wage", "critic", "bounds", "rising"],
)
def test_a_broken_run_is_told_why(cli, words, line):
    (found,) = diagnoses(cli, *words)
    assert re.search(line, found)


def test_a_healthy_run_gets_none_until_it_collapses(cli):
    words = "env=CartPole-v1", "env.max_episode_steps=100", "eval.every=5000", "dir=run"
    assert not diagnoses(cli, *words, "steps=30000")
    (found,) = diagnoses(cli, *words, "steps=35000", "resume=auto", "algo.lr=1")
    assert re.search(r"collapsed from 100.*best.pt.*'algo.lr=\{start:0.3,end:0\}'", found)


def test_rewards_that_no_critic_foresees_are_no_fault_if_the_policy_learns(cli):
    assert not diagnoses(cli, replay_env("Bandit"), "env.kwargs.prizes=[0,1]", "steps=10000")


@pytest.mark.parametrize(("episodes", "has_collapsed"), [(10, False), (500, True)])
def test_ten_lucky_episodes_are_no_height_to_collapse_from(episodes, has_collapsed):
    """A policy that succeeds in 86% of its episodes wins ten of ten in one evaluation of five."""
    lines = [f"{10 * n},{int(n > 50 or n % 5 < 3)}" for n in range(1, 1001)]
    Path("episodes.csv").write_text("\n".join(["step,return", *lines]), encoding="utf-8")
    best = {"step": 8_000, "episodes": episodes, "return_mean": 1.0, "return_std": 0.0}
    final = {"step": 10_000, "episodes": 100, "return_mean": 0.86, "return_std": 0.35}
    ending = Ending(final, best, share_at_bounds=0.0, is_game=False)
    line = diagnose(Path(), compose("env=CartPole-v1"), ending)
    assert ("collapsed" in (line or "")) == has_collapsed
