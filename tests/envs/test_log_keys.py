import json
from pathlib import Path

import pytest

from tests.helpers import BRIEF, info, rows, small
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

KEYS = "env.log_keys=[rewards.speed,rewards:sum,rewards.speed:mean,depth:max,rewards]"
ENVS = Path(__file__).with_name("logging_envs.py")
EXPECTED = {
    "rewards.speed": 3.0,
    "rewards.speed:sum": 15.0,
    "rewards.collision:sum": -2.0,
    "rewards.speed:mean": 3.0,
    "depth:max": 0.0,
}


@pytest.mark.parametrize(
    "words",
    [
        ["Nested"],
        ["Nested", "env.workers=1"],
        ["vector", "env.kwargs.mode=SameStep"],
        ["vector", "env.kwargs.mode=NextStep"],
    ],
    ids=" ".join,
)
def test_nested_keys_and_totals_in_training_and_evaluation(cli, words):
    cli(*small(f"env={ENVS}:{words[0]}", *words[1:], KEYS), *BRIEF, "dir=run")
    episodes = rows("run/episodes.csv")
    assert len(episodes) > 10
    for episode in episodes:
        assert {key: float(x) for key, x in episode.items() if "." in key or ":" in key} == EXPECTED
    means = {f"{key}_mean": value for key, value in EXPECTED.items()}
    assert means.items() <= info("run")["final_evaluation"].items()
    assert means.items() <= json.loads(cli("eval", "run", "episodes=2", "--json").out).items()


@pytest.mark.parametrize("name", ["Nested", "Saving"])
def test_totals_survive_a_resume_in_mid_episode(cli, name):
    resumed_and_unbroken(cli, f"env={ENVS}:{name}", KEYS)
    assert_exact()
    assert {float(row["rewards.speed:sum"]) for row in rows("resumed/episodes.csv")} == {15.0}


def test_only_a_key_that_never_comes_gets_a_notice(cli):
    keys = KEYS.replace("]", ",rewards.sped,rewards.collision,height:max]")
    lines = cli(*small(f"env={ENVS}:Nested", keys), *BRIEF).err.splitlines()
    assert [line.partition("has reported ")[2] for line in lines if "No recent" in line] == [
        "info['rewards']['sped'] at its last step.",
        "info['rewards']['collision'] at its last step.",
        "info['height'] as a number.",
    ]
