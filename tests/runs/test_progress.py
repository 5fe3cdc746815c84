import re
from pathlib import Path

import pytest

from rltrain.runs import terminal
from tests.helpers import QUICK, rows, toy

RUN = toy("Reach"), *QUICK, "eval.env.num_envs=1", "dir=run"


@pytest.fixture(autouse=True)
def _at_every_step(monkeypatch):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_FRAMES", 0)


def test_a_pipe_gets_the_count_of_an_evaluations_episodes(cli):
    lines = cli(*RUN).err
    assert "100%  evaluation: 1 of 2 episodes" in lines
    assert "100%  final evaluation: 2 of 3 episodes" in lines
    assert " 75%  evaluating: 3 of 4 episodes" in cli("eval", "run", "episodes=4").err


def test_the_bar_is_one_readable_line_at_50_columns(cli, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "50"}.items():
        monkeypatch.setenv(name, value)
    shown = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", cli(*RUN).err + cli("eval", "run").err)
    frames = [line for line in shown.splitlines() if "━" in line]
    assert max(map(len, frames)) <= 50
    assert any(re.search(r" 67% .*return \S+  0:00:\d\d left", frame) for frame in frames)
    assert any(re.search(r"100% .*2 of 3 episodes", frame) for frame in frames)
    assert any(re.search(r" 40% .*40 of 100 episodes", frame) for frame in frames)


def test_the_log_has_the_losses_now_and_then_and_at_the_end(cli, monkeypatch):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 1e6)
    assert "Learning at" not in cli(*RUN).err
    log = Path("run/train.log").read_text(encoding="utf-8")
    lines = dict(re.findall(r"Learning at step (\d+): (.*)", log))
    assert list(lines) == ["32", "96"]
    logged = dict(pair.split() for pair in lines["96"].split(", "))
    last = rows("run/metrics.csv")[-1]
    for name in ("policy_loss", "value_loss", "kl", "entropy"):
        assert float(logged[name]) == pytest.approx(float(last[f"train/{name}"]), rel=0.01)
