import gc
import os
import signal
import sys
from contextlib import ExitStack

import pytest
import torch
from hydra.core.config_store import ConfigStore
from hypothesis import settings
from llvmlite.binding import Target

from rltrain.cli.main import main
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.training import runner
from rltrain.training.build import build as build_run
from tests import quick_hydra
from tests.helpers import STARTED, Result, compose, small

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in background jobs


def pytest_collection_finish():
    """As in the command: searching torch's million objects for cycles would slow every test."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if marker := item.get_closest_marker("posix"):
        (reason,) = marker.args
        if sys.platform == "win32":
            pytest.skip(f"POSIX only: {reason}")


@pytest.fixture(autouse=True, scope="session")
def _shortcuts():
    """No test cuts the power, so none has to wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which also refuses a closed file
        quick_hydra.install(patch)
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """A run adds its folder to `sys.path`. Hundreds of them would slow every later search."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture(autouse=True)
def _one_thread(request, monkeypatch):
    """Another test has the other core, and a thread that waits for it spins."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _hasty_builds(request, monkeypatch):
    """LLVM's optimising takes longer than a tiny run gains from it, and changes no result."""
    if not ("full_builds" in request.fixturenames or request.node.get_closest_marker("slow")):
        create = Target.create_target_machine
        monkeypatch.setattr(
            Target, "create_target_machine", lambda *x, **named: create(*x, **named | {"opt": 0})
        )


@pytest.fixture
def full_builds():
    """Native code is built as it is for users."""


@pytest.fixture(autouse=True)
def _curves_only_where_asked(request, monkeypatch):
    """Drawing `curve.png` is a third of a tiny run."""
    if not request.node.get_closest_marker("draws_curve"):
        monkeypatch.setattr(runner, "draw_curve", lambda folder, title: None)


@pytest.fixture(autouse=True)
def _no_choice_left():
    """A command offers Hydra choices, such as its env. Its process would end, but ours goes on."""
    yield
    stored = ConfigStore.instance().repo
    for group in set(stored) - {"hydra", "_dummy_empty_config_.yaml"}:
        del stored[group]


@pytest.fixture(autouse=True)
def _no_process_left():
    """A test that fails would leave its endless run behind."""
    yield
    while STARTED:
        STARTED.pop().kill()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, which saves importing torch each time."""

    def run(*words, expect=0):
        capsys.readouterr()
        result = Result(main(words), *capsys.readouterr())
        assert result.status == expect, result.err
        return result

    return run


@pytest.fixture
def build(tmp_path):
    """Builds a small run's objects as the runner does. It has workers only if asked to."""
    with ExitStack() as cleanup:
        yield lambda *words: build_run(
            compose(*small("env.workers=0", *words)), RunFolder(tmp_path), Terminal(), cleanup, {}
        )
