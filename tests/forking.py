"""Real processes that need not import torch: each is a fork of a server that has done so.

Such a process has its own pid, pipes, folder and variables, gets real signals, and ends as Python
does. Only Linux can fork that safely.
"""

import atexit
import functools
import gc
import importlib
import itertools
import os
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

PRELOADED = (
    *("rltrain.cli.commands.train", "rltrain.cli.commands.resume", "rltrain.cli.jobs"),
    *("rltrain.compile.native.building", "matplotlib.figure", "matplotlib.backends.backend_agg"),
)
_FIRST_VARIABLES = dict(os.environ)  # before any test has changed them


class Forked:
    """`python -m MODULE WORDS`, with pipes for its output. It is used like a `subprocess.Popen`."""

    def __init__(self, module, words, env=None, start_new_session=False):
        self.args, self.returncode = [module, *map(os.fspath, words)], None
        (out, their_out), (err, their_err) = os.pipe(), os.pipe()
        self._channel, their_channel = Pipe()
        with their_channel:
            socket.send_fds(_server(), [b"."], [their_channel.fileno(), their_out, their_err])
        os.close(their_out)
        os.close(their_err)
        self.stdout, self.stderr = (os.fdopen(end, encoding="utf-8") for end in (out, err))
        self._channel.send((self.args, str(Path.cwd()), dict(env or os.environ), start_new_session))
        self.pid = self._channel.recv()

    def poll(self):
        return self.wait() if self._channel.poll() else self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._channel.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._channel.recv()
        return self.returncode

    def communicate(self, timeout=None):
        def read(pipe):
            with pipe:
                return pipe.read()

        readers = ThreadPoolExecutor()
        reading = [readers.submit(read, x) for x in (self.stdout, self.stderr) if not x.closed]
        readers.shutdown(wait=False)
        self.wait(timeout)
        return tuple(each.result(timeout) for each in reading)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # it has ended just now
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server():
    """The socket for requests. The server ends when that closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=theirs,
            stdout=subprocess.PIPE,  # Python sets up its streams by what they are at its start
            stderr=subprocess.STDOUT,
            env=_FIRST_VARIABLES,
            text=True,
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    said = "".join(itertools.takewhile("ready\n".__ne__, process.stdout))
    assert "Traceback" not in said, said
    return ours


def _serve():
    """Returns only in a fork, with the command that it is to run."""
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    print("ready", flush=True)

    signal.signal(signal.SIGCHLD, lambda *_: os.waitpid(-1, os.WNOHANG))
    with socket.socket(fileno=0) as requests:
        while files := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                break
            for file in files:
                os.close(file)
        else:
            os._exit(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)  # it becomes standard input
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return _fork_and_watch(*files)


def _fork_and_watch(channel, out, err):
    """Only a process's parent learns its exit status, so this one passes that on to the test."""
    with Connection(channel) as test:
        command, folder, variables, new_session = test.recv()
        if pid := os.fork():
            os.close(out)
            os.close(err)
            test.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        if new_session:
            os.setsid()
        test.send(os.getpid())
    for stream, pipe in ((1, out), (2, err)):
        os.dup2(pipe, stream)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = filter(None, [folder, *variables.get("PYTHONPATH", "").split(os.pathsep)])
    return command


if __name__ == "__main__":
    sys.argv[:] = _serve()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
