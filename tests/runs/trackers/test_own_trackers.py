import json
import shutil
import sys
from pathlib import Path

import pytest
from torch.testing import assert_close

import rltrain
from rltrain.runs.trackers import client, tracking
from tests.cli.children import fork_servers
from tests.helpers import QUICK, info, toy, weights
from tests.runs.trackers.reading import in_csv

OWN = Path(__file__).with_name("own.py")
RUN = (toy("Reach"), *QUICK)


@pytest.fixture(autouse=True)
def _forked_but_in_one_test(request, monkeypatch):
    if request.function is not test_it_gets_the_run_and_changes_nothing_in_it:
        fork_servers(monkeypatch)


def to(name):
    return f"log.to=[{OWN}:{name}]"


def calls(method, file="calls.jsonl"):
    lines = map(json.loads, Path(file).read_text(encoding="utf-8").splitlines())
    return [call[1] if len(call) == 2 else call[1:] for call in lines if call[0] == method]


def test_it_gets_the_run_and_changes_nothing_in_it(cli):
    entry = f"log.to=[{{_target_:{OWN}:Lines,file:own.jsonl}},{OWN}:Least]"
    about = "log.project=maze", "log.tags=[new,2027]", "seed=3"
    assert "Lines: in own.jsonl" in cli(*RUN, entry, *about, "dir=run").err
    (run,) = calls("open", "own.jsonl")
    assert len(run.pop("id")) == 16
    assert run == {
        **{"name": "run", "project": "maze", "group": None, "tags": ["new", "2027"]},
        **{"seed": 3, "step": 0},
    }
    assert dict(calls("log", "own.jsonl")) == in_csv("run")
    assert "final/return" in in_csv("run")[96]
    assert calls("policy", "own.jsonl") == ["last.pt", "best.pt"]
    assert calls("close", "own.jsonl") == ["finished"]
    assert Path("least").read_text(encoding="utf-8") == "96"
    cli(*RUN, "seed=3", "dir=untracked")
    assert_close(weights("run"), weights("untracked"), rtol=0, atol=0)
    assert not Path("untracked/trackers.json").exists()


def test_a_resume_from_an_older_checkpoint_sends_the_later_steps_again(cli):
    cli(*RUN, to("Lines"), "checkpoint.every=32", "checkpoint.keep=9", "dir=run")
    for step in (64, 96):
        Path(f"run/checkpoints/{step:012d}.pt").unlink()
    cli("resume", "run", "steps=128", "algo.lr=0.01")
    first, second = calls("open")
    assert (first["id"], second["step"]) == (second["id"], 32)
    assert [step for step, _ in calls("log")] == [32, 64, 96, 64, 96, 128]
    assert dict(calls("log")) == in_csv("run")


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        ("raises", "ConnectionError: no route to [bold]the server"),
        ("dies", "its process has ended"),
        ("hangs", "lacks some of the run"),
    ],
)
def test_a_tracker_that_is_down_costs_the_run_nothing_and_catches_up(
    cli, monkeypatch, fault, notice
):
    Path("fault").write_text(fault, encoding="utf-8")
    with monkeypatch.context() as impatient:
        if fault == "hangs":
            impatient.setattr(tracking, "PATIENCE", 1)
        notices = cli(*RUN, to("Faulty"), "dir=run").err
    assert notice in notices
    assert "rltrain resume run" in notices
    assert info("run")["status"] == "finished"
    Path("fault").unlink()
    assert "Sending the run to Faulty" in cli("resume", "run").err
    assert dict(calls("log")) == in_csv("run")
    assert calls("close") == ["finished"]
    assert "has already finished" in cli("resume", "run").err


def test_a_tracker_that_comes_back_gets_what_it_missed_while_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(client, "SECONDS_BETWEEN_BATCHES", 0.01)
    Path("fault").write_text("once", encoding="utf-8")

    def until_it_is_back(metrics):
        return Path("fault").exists() or len(calls("open")) < 2

    words = *RUN, "steps=1e9", to("Faulty"), "dir=run"
    assert rltrain.train(*words, callback=until_it_is_back).status == "stopped"
    assert dict(calls("log")) == in_csv("run")
    assert calls("close") == ["stopped"]


def test_a_finished_run_can_be_sent_later_and_again_with_new_tags(cli):
    cli(*RUN, "dir=run")
    cli("resume", "run", to("Lines"))
    assert dict(calls("log")) == in_csv("run")
    cli("resume", "run", "log.tags=[kept]")
    assert [(run["tags"], run["step"]) for run in calls("open")] == [([], 0), (["kept"], 96)]
    assert "config.yaml has" not in cli("resume", "run", "steps=128").err
    assert [step for step, _ in calls("log")] == [32, 64, 96, 128]


def test_a_damaged_state_starts_a_new_run_in_the_trackers(cli):
    cli(*RUN, to("Lines"), "dir=run")
    Path("run/trackers.json").write_text("{", encoding="utf-8")
    assert "trackers.json is damaged" in cli("resume", "run").err
    assert len({run["id"] for run in calls("open")}) == 2
    assert [step for step, _ in calls("log")] == [32, 64, 96] * 2


def test_a_copy_is_a_new_run_in_the_trackers_but_a_moved_run_is_not(cli):
    cli(*RUN, to("Lines"), "dir=run")
    shutil.copytree("run", "copy")
    Path("run").rename("moved")
    assert "is a copy of" in cli("resume", "copy", "steps=128").err
    assert [step for step, _ in calls("log")] == [32, 64, 96, 32, 64, 96, 128]
    cli("resume", "moved", "steps=128")
    cli("resume", "copy", "steps=160")
    original, copy, moved, copy_again = (run["id"] for run in calls("open"))
    assert original == moved != copy == copy_again


def test_a_copy_of_a_run_with_the_first_format_is_known_by_its_log(cli):
    cli(*RUN, to("Lines"), "dir=run")
    state = json.loads(Path("run/trackers.json").read_text(encoding="utf-8"))
    del state["folder"]
    first_format = json.dumps(state | {"format_version": 1})
    Path("run/trackers.json").write_text(first_format, encoding="utf-8")
    for name in ("copy", "moved"):
        shutil.copytree("run", name)
    assert "is a copy of" in cli("resume", "copy", "steps=128").err
    cli("resume", "run", "steps=128")
    shutil.rmtree("run")
    cli("resume", "moved", "steps=128")
    original, copy, resumed, moved = (run["id"] for run in calls("open"))
    assert original == resumed == moved != copy


def test_a_sweep_is_a_group(cli):
    cli("-m", *RUN, "seed=1,2", "steps=32", to("Lines"), "dir=grid")
    runs = calls("open")
    assert sorted((run["group"], run["name"]) for run in runs) == [
        ("grid", "seed=1"),
        ("grid", "seed=2"),
    ]
    assert runs[0]["id"] != runs[1]["id"]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("log.to=[wanb]", "Did you mean wandb?"),
        ("log.to=[tensorboard]", "is always written"),
        (f"log.to=[{OWN}:Lines,{OWN}:Lines]", "twice"),
        (to("NoTracker"), "it has no log(step, metrics)"),
        (to("Line"), "Did you mean Lines?"),
        (f"log.to=[{{_target_:{OWN}:Lines,colour:red}}]", "colour"),
        ("log.to=[mlflow]", 'pip install ".[mlflow]"'),
    ],
    ids=["typo", "tensorboard", "twice", "no log", "no class", "argument", "no extra"],
)
def test_bad_input(cli, monkeypatch, word, expected):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert expected in cli(*RUN, word, "dir=run", expect=2).err
    assert not Path("run").exists()
