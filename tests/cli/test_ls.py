import subprocess
import sys
import threading
from pathlib import Path

import pytest
from filelock import lock_descriptor

from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder
from tests.helpers import MAKES_LINKS
from tests.stored_runs import stored_run, strict_json


@pytest.fixture
def statuses(cli):
    return lambda: {
        Path(run["dir"]).as_posix(): run["status"] for run in strict_json(cli("ls", "--json").out)
    }


HOLD_THE_FOLDER = """
import pathlib, rltrain.runs.folder
with rltrain.runs.folder.RunFolder(pathlib.Path("runs/a")).claimed(resume=True):
    input("held\\n")
"""


def test_a_run_is_running_until_its_process_is_killed(cli, statuses):
    stored_run("runs/a", info={"status": "running", "step": 0})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_THE_FOLDER], **pipes) as process:
        assert process.stdout.readline().strip() == b"held"
        (live,) = strict_json(cli("ls", "--json").out)
        assert (live["status"], live["step"]) == ("running", 96)  # logged, though not saved
        process.kill()
    assert statuses() == {"runs/a": "killed"}


def test_listing_needs_no_torch_and_writes_nothing():
    stored_run("runs/sweep/x/seed=10", 12.5, seed=10, settings={"label": "[red]é\n"})
    (stored_run("runs/sweep/x/seed=2", info={"status": "running"}) / ".lock").unlink()
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    command = [sys.executable, "-X", "importtime", "-m", "rltrain", "ls"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert " torch\n" not in result.stderr
    _, killed, finished = (line.split() for line in result.stdout.splitlines())
    assert killed[:2] == [str(Path("runs/sweep/x/seed=2")), "killed"]
    assert " ".join(finished[1:9]) == r"finished [red]é\n ppo CartPole-v1 10 96 96 12.5"
    assert before == {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


@MAKES_LINKS
def test_half_written_folders_and_links(statuses):
    stored_run("runs/whole", float("inf"))
    (stored_run("runs/cut") / "run.json").write_text('{"format": "rltr')
    Path("runs/loop").symlink_to(".")
    Path("runs/dangling").symlink_to("nowhere")
    Path("runs/notes").mkdir()
    with RunFolder(Path("runs/new")).claimed(resume=False):
        assert statuses() == {
            "runs/cut": "damaged",
            "runs/new": "starting",
            "runs/whole": "finished",
        }


def test_a_look_delays_a_starting_run_but_another_run_refuses_it():
    folder = RunFolder(stored_run("run"))
    looking = Path("run/.lock").open("r+b")  # noqa: SIM115 (the timer closes it)
    assert lock_descriptor(looking.fileno(), blocking=False)
    threading.Timer(0.1, looking.close).start()
    with folder.claimed(resume=True):
        assert folder.is_claimed()
        with pytest.raises(BadInput, match="Another process"), folder.claimed(resume=True):
            pass


def test_no_runs_is_no_error_but_a_wrong_folder_is(cli):
    assert cli("ls", "--json").out == "[]\n"
    assert "Check the path" in cli("ls", "absent", expect=2).err
    assert "one folder" in cli("ls", ".", ".", expect=2).err
    Path("file").touch()
    assert "is a file" in cli("ls", "file", expect=2).err
