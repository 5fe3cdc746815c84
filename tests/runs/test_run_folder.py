"""What a run leaves behind and shows."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import matplotlib.image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import rltrain
from tests.helpers import QUICK, column, info, rows, toy, weights


@pytest.mark.draws_curve
def test_a_run_writes_every_file_and_tells_the_user(cli):
    result = cli("env=CartPole-v1", *QUICK, "steps=150", "checkpoint.every=32", "eval.every=64")
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.glob("[!.]*")} == {
        *("config.yaml", "run.json", "metrics.csv", "episodes.csv", "eval.csv", "tensorboard"),
        *("train.log", "curve.png", "checkpoints", "last.pt", "best.pt"),
    }
    assert [int(path.stem) for path in sorted(folder.glob("checkpoints/*"))] == [128, 160]
    assert column(folder / "metrics.csv", "step") == [32, 64, 96, 128, 160]
    assert column(folder / "eval.csv", "step") == [64, 128, 160]
    assert matplotlib.image.imread(folder / "curve.png").std() > 0
    recorded = info(folder)
    assert (recorded["status"], recorded["step"], recorded["format_version"]) == (
        "finished",
        160,
        2,
    )
    assert recorded["command"].startswith("rltrain env=CartPole-v1")
    assert recorded["versions"]["rltrain"] == rltrain.__version__
    for expected in (
        "CartPole-v1 x 2",
        "Box(4,)",
        "Discrete(2)",
        "ppo/classic",
        str(folder),
        "steps/s",
    ):
        assert expected in result.err
        assert expected in (folder / "train.log").read_text(encoding="utf-8")
    assert "\x1b" not in result.err
    assert f"rltrain eval {folder}" in result.out


def test_tensorboard_holds_what_metrics_csv_holds(cli):
    cli("env=CartPole-v1", *QUICK, "algo.lr={start:0.003,end:0}", "dir=run")
    events = EventAccumulator("run/tensorboard").Reload()
    tags = set(rows("run/metrics.csv")[0]) - {"step", "time"}
    assert set(events.Tags()["scalars"]) == tags
    assert {
        "episode/return",
        "eval/return",
        "final/return",
        "speed/steps_per_second",
        "train/kl",
    } <= tags
    for tag in tags:
        values = [event.value for event in events.Scalars(tag)]
        assert values == pytest.approx(column("run/metrics.csv", tag), rel=1e-5)
    assert column("run/metrics.csv", "train/lr") == pytest.approx([0.003, 0.002, 0.001])


def test_episode_metrics_are_means_of_the_last_hundred(cli):
    cli(toy("Reach"), *QUICK, "steps=160", "dir=run")
    returns = column("run/episodes.csv", "return")
    assert len(returns) == 160
    logged = column("run/metrics.csv", "episode/return")[-1]
    assert logged == pytest.approx(sum(returns[-100:]) / 100)


def test_costs_successes_and_log_keys_are_in_the_envs_own_units(cli):
    words = "env.log_keys=[note,depth,absent]", "env.kwargs.note==é [x]", "algo.gamma=0.5"
    result = cli(toy("Reporter"), *QUICK, *words, "algo.reward_scale=7", "dir=run")
    assert rows("run/episodes.csv")[0] == {
        **{"step": "6", "env": "0", "return": "3.0", "length": "3", "discounted_return": "1.75"},
        **{"cost": "0.75", "discounted_cost": "0.3125", "success": "1"},
        **{"note": "'=é [x]", "depth": "2.5"},
    }
    last, final = rows("run/metrics.csv")[-1], info("run")["final_evaluation"]
    assert (last["episode/depth"], last["episode/success"]) == ("2.5", "1.0")
    assert (final["cost_mean"], final["success_rate"]) == (0.75, 1)
    assert "info['absent']" in result.err


def test_best_is_the_policy_of_the_best_evaluation(cli):
    words = "env=CartPole-v1", *QUICK, "eval.every=32", "algo.lr=0.03"
    cli(*words, "steps=480", "dir=run")
    scores = [(float(row["return_mean"]), int(row["step"])) for row in rows("run/eval.csv")]
    _, step = max(scores)
    assert step < 480
    cli(*words, f"steps={step}", "dir=until best")
    assert_close(weights("run", "best"), weights("until best"), rtol=0, atol=0)


def test_no_evaluation_means_no_best_policy(cli):
    result = cli("env=CartPole-v1", *QUICK, "eval.episodes=0", "dir=run")
    assert "eval.final_episodes has no effect" in result.err
    assert rows("run/eval.csv") == []
    assert "no best.pt" in cli("eval", "run", "checkpoint=best", expect=2).err


@pytest.mark.posix("opens a pseudo-terminal")
def test_a_terminal_gets_a_live_bar_and_markup_stays_text():
    ours, theirs = os.openpty()
    words = "env=CartPole-v1", *QUICK, "dir=[bold]:smile:", r"label=$\oops$ 日本"
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(
        [sys.executable, "-m", "rltrain", *words], stderr=theirs, env=environment
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how a closed terminal ends
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait() == 0
    for expected in ("━", "steps/s", "left", "[bold]:smile:"):
        assert expected in screen.decode()
