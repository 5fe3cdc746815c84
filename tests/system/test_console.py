"""The command as a real process, with pipes for its output."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rltrain.system.console import quoted
from tests.helpers import QUICK, faulty, info, start, wait_until
from tests.stored_runs import stored_run

ECHO = "import sys; print(ascii(sys.argv[1:]))"
PRINT = "from rltrain.system.console import *; accept_any_text(); print('\\xb1 \\u65e5')"


def test_the_shell_reads_quoted_words_back():
    words = [str(Path("runs/a=1,seed=2")), "my runs (old)", "it's & more", "steps=5"]
    line = " ".join(map(quoted, [sys.executable, "-c", ECHO, *words]))
    assert subprocess.check_output(line, shell=True, text=True).strip() == ascii(words)


@pytest.mark.parametrize(("encoding", "printed"), [(None, "± 日"), ("ascii", r"\xb1 \u65e5")])
def test_a_pipe_takes_any_text(encoding, printed):
    environment = os.environ | ({"PYTHONIOENCODING": encoding} if encoding else {})
    output = subprocess.check_output([sys.executable, "-c", PRINT], env=environment)
    assert output.decode().strip() == printed


@pytest.mark.skipif(sys.platform != "win32", reason="Windows reports a closed pipe its own way")
def test_a_run_outlasts_its_reader_and_saves():
    words = faulty("Drift"), *QUICK, "steps=1e8", "device.compile=false", "eval.every=32", "dir=run"
    process = start(*words)
    log = Path("run/train.log")
    wait_until(log.exists, process)
    process.stdout.close()
    process.stderr.close()
    size = log.stat().st_size
    wait_until(lambda: log.stat().st_size > size + 300, process)
    Path("run/stop").touch()
    assert process.wait(60) == 75
    assert info("run")["status"] == "stopped"


def test_a_closed_pipe_is_no_error():
    stored_run("run")
    process = start("eval", "run", "episodes=1", "--json", fresh=True)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)
