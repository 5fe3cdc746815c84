"""The lock on a file system without `flock`. `tests/cli/test_ls.py` has the usual case."""

import errno
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from filelock import Timeout

from rltrain.system import locks
from rltrain.system.locks import Lock

LEASE = Path("lock.lease")
HOLD = """
import errno, pathlib, socket
socket.gethostname = lambda: "another-node"
from rltrain.system import locks

def refuse(*_, **__):
    raise OSError(errno.ENOSYS, "Function not implemented")

locks.lock_descriptor, locks.LEASE_SECONDS = refuse, 2.0
lock = locks.Lock(pathlib.Path("lock"))
lock.acquire()
input("held\\n")
"""


@pytest.fixture(autouse=True)
def _no_flock(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(locks, "lock_descriptor", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)


@contextmanager
def held_on_another_node():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes, text=True) as process:
        try:
            assert process.stdout.readline() == "held\n", process.stderr.read()
            assert re.search("another.node", LEASE.read_text())
            yield process
        finally:
            process.kill()


def test_another_node_is_refused_until_the_holder_is_killed(capsys):
    lock = Lock(Path("lock"))
    with held_on_another_node():
        assert lock.is_held()
        with pytest.raises(Timeout):
            lock.acquire()
    lock.acquire()
    assert "Waiting up to 2 s" in capsys.readouterr().err
    assert lock.is_held()
    lock.release(remove_file=True)
    assert not lock.is_held()
    assert list(Path().iterdir()) == []


@pytest.mark.posix("Windows cannot replace a lease that a process has open")
def test_a_holder_that_was_suspended_past_its_lease_ends_when_it_wakes():
    lock = Lock(Path("lock"))
    with held_on_another_node() as process:
        psutil.Process(process.pid).suspend()
        lock.acquire()
        psutil.Process(process.pid).resume()
        assert process.wait(60) == 1
        assert "lost its lease" in process.stderr.read()
    assert lock.is_held()
    lock.release()


def test_a_lease_that_has_run_out_is_not_held():
    LEASE.touch()
    assert Lock(Path("lock")).is_held()
    os.utime(LEASE, (0, 0))
    assert not Lock(Path("lock")).is_held()
