"""A run folder that is moved or deleted while the run trains."""

import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import rltrain
from rltrain.errors import RunFailure
from rltrain.runtime import storage
from tests.helpers import QUICK, info, weights
from tests.stored_runs import stored_run
from tests.training.test_exact_resume import results

pytestmark = pytest.mark.posix("moves or deletes a folder with open files")
WORDS = "env=CartPole-v1", *QUICK, "eval.every=32", "dir=runs/a"


@pytest.fixture(autouse=True)
def _no_curve(monkeypatch):
    monkeypatch.setattr("rltrain.training.runner.draw_curve", lambda *_: None)


def train(accident):
    return rltrain.train(*WORDS, callback=lambda row: accident() if row["step"] == 32 else None)


def assert_whole(folder):
    unbroken = stored_run("unbroken")
    assert results(folder) == results(unbroken)
    for name in ("last", "best"):
        assert_close(weights(folder, name), weights(unbroken, name), rtol=0, atol=0)
    events = EventAccumulator(f"{folder}/tensorboard").Reload().Scalars("train/kl")
    assert [event.step for event in events] == [32, 64, 96]
    assert (info(folder)["status"], info(folder)["resumes"]) == ("finished", [])
    assert {path.name for path in folder.iterdir()} >= {path.name for path in unbroken.iterdir()}


def replace_by_another_run():
    shutil.rmtree("runs/a")
    Path("runs/a").mkdir()
    Path("runs/a/metrics.csv").write_text("theirs")


@pytest.mark.parametrize(
    ("accident", "place", "notice"),
    [
        (lambda: Path("runs/a").rename("b"), "b", "was moved"),
        (lambda: Path("runs").rename("old"), "old/a", "was moved"),
        (lambda: shutil.rmtree("runs"), "runs/a", "is gone"),
        (replace_by_another_run, "runs/a-recovered", "is gone"),
    ],
)
def test_the_run_goes_on_and_loses_nothing(capsys, accident, place, notice):
    assert train(accident).dir == Path(place).absolute()
    assert notice in capsys.readouterr().err
    assert_whole(Path(place))
    if place.endswith("recovered"):
        assert [path.read_text() for path in Path("runs/a").iterdir()] == ["theirs"]
    else:
        assert Path("runs/a").exists() == (place == "runs/a")


def test_a_move_in_the_middle_of_a_save(monkeypatch):
    def move_first(path, action):
        if path.parent.name == "checkpoints" and not Path("b").exists():
            Path("runs/a").rename("b")
        return action()

    monkeypatch.setattr(storage, "when_free", move_first)
    rltrain.train(*WORDS)
    assert_whole(Path("b"))


def test_a_folder_that_cannot_be_made_again_is_named():
    def accident():
        shutil.rmtree("runs")
        Path("runs").touch()

    with pytest.raises(RunFailure, match="is gone, and cannot be made again"):
        train(accident)
