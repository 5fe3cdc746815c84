"""Shortcuts for a command's child processes. Those import this file, so it imports little."""

import os
import runpy
import subprocess
import sys
from multiprocessing.connection import Connection
from types import SimpleNamespace
from unittest import mock

from rltrain.sweeps.processes import _run, start_server
from rltrain.system.children import START_METHOD, start_child


def run_without_a_curve(*arguments):
    """A sweep's child, with the shortcuts that a run in the tests' own process has."""
    with mock.patch("rltrain.training.runner.draw_curve"), mock.patch("os.fsync", os.fstat):
        _run(*arguments)


def fork_servers(monkeypatch):
    """Have the sweeps' fork server start each tracker and spare env, which saves their imports."""

    def popen(command, **options):
        has_only_pipes = len(options["pass_fds"]) == 2
        return (_Forked if has_only_pipes else subprocess.Popen)(command, **options)

    monkeypatch.delattr("__main__.__file__", raising=False)  # each child would import pytest
    if START_METHOD == "forkserver":
        stand_in = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
        monkeypatch.setattr("rltrain.system.server_process.subprocess", stand_in)


class _Forked:
    """As much of `subprocess.Popen` as a `ServerProcess` uses."""

    def __init__(self, command, env, pass_fds, stdout, **_):
        start_server()
        module = command[command.index("-m") + 1]
        files = [Connection(os.dup(file)) for file in (stdout, *pass_fds)]
        self._process = start_child(_serve, (module, env, *files))
        self.pid = self._process.pid
        for file in files:
            file.close()

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("server", timeout)
        return self._process.exitcode


def _serve(module, variables, output, *pipes):
    os.setsid()
    os.environ.clear()
    os.environ.update(variables)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.argv[1:] = [str(os.dup(pipe.fileno())) for pipe in pipes]
    for pipe in pipes:
        pipe.close()
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")
