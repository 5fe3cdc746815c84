"""Faults of the machine, the learner and the user, on real processes and files."""

import signal
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_equal

from rltrain.runtime.state import from_plain, to_plain
from rltrain.runtime.storage import load_tensors, save_tensors
from tests.helpers import QUICK, SENDS_SIGNALS, faulty, finish, info, start, wait_until, weights


@pytest.mark.posix("writes to /dev/full")
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_previous_checkpoint_whole(cli):
    cli("env=CartPole-v1", *QUICK, "checkpoint.keep=1", "dir=run")
    Path("run/checkpoints/.000000000128.pt.partial").symlink_to("/dev/full")
    error = cli("resume", "run", "steps=128", expect=1).err
    assert "No space left on device" in error
    assert "Traceback" not in error
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["000000000096.pt"]
    assert "Resuming at step 96" in cli("resume", "run").err


def test_a_diverged_loss_never_replaces_a_checkpoint(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    assert "diverged" in cli("resume", "run", "steps=320", "algo.critic_lr=1e30", expect=1).err
    assert all(tensor.isfinite().all() for tensor in weights("run").values())
    assert "Resuming at step 96" in cli("resume", "run", "algo.critic_lr=1e-3").err


@SENDS_SIGNALS
def test_a_second_ctrl_c_quits_at_once_and_the_last_checkpoint_stands(cli):
    words = faulty("Doomed"), "env.kwargs.fault=hang", "env.workers=1", "eval.episodes=0"
    process = start(*QUICK, *words, "checkpoint.every=32", "dir=run")
    wait_until(Path("doomed").exists, process)

    def has_quit():
        process.send_signal(signal.SIGINT)
        return info("run")["status"] == "stopped"

    wait_until(has_quit, process)
    assert finish(process).status in (130, -signal.SIGINT)
    Path("mended").touch()
    assert "Resuming at step 64" in cli("resume", "run", "env.workers=0").err


def test_a_checkpoint_of_a_newer_format_or_of_another_kind_is_refused(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    (path,) = Path("run/checkpoints").iterdir()
    torch.save(torch.load(path) | {"format_version": 99}, path)
    assert "Upgrade rltrain" in cli("resume", "run", "steps=128", expect=2).err
    path.write_bytes(Path("run/last.pt").read_bytes())
    assert "Every checkpoint" in cli("resume", "run", "steps=128", expect=2).err


LEAVES = st.none() | st.integers(-(2**130), 2**130) | st.text() | st.binary()
LEAVES |= arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
)
STATES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["@type", 1]), inner)
)


@given(STATES)
def test_an_envs_state_survives_a_checkpoint(tmp_path_factory, state):
    path = tmp_path_factory.getbasetemp() / "state.pt"
    save_tensors(path, "checkpoint", {"state": to_plain(state)})
    assert_equal(from_plain(load_tensors(path, "checkpoint")["state"]), state)
