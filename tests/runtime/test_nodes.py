"""Two nodes: network namespaces with a slow link between them, and no other way out."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from tests.helpers import ROOT, STARTED, finish, info, rows, small, start, wait_until, weights

if sys.platform != "linux":
    pytest.skip("only Linux has network namespaces", allow_module_level=True)

from tests.runtime import network

RUN = (
    *small("env=CartPole-v1", "env.max_episode_steps=29", "device.compile=false"),
    *("algo.epochs=1", "steps=640", "checkpoint.every=128", "log.every=64", "eval.every=192"),
    *("eval.episodes=1", "eval.final_episodes=1", "dir=runs/a", "resume=auto"),
)
ENDLESS = (*RUN, "steps=1e8")
HAS_SAVED = Path("runs/a/last.pt").exists


@pytest.fixture
def link(monkeypatch):
    """The process that carries the packets. The nodes of a test are those of its link."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = "unshare", "--map-root-user", sys.executable, "-I", network.__file__
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin:/sbin")
    try:
        process = subprocess.Popen(command, **pipes, text=True)
    except FileNotFoundError:
        pytest.skip("cannot make network namespaces without the unshare command")
    with process:
        if not (round_trip := process.stdout.readline()):
            pytest.skip(f"cannot make network namespaces: {process.stderr.readlines()[-1]}")
        assert float(round_trip) >= 2 * network.DELAY  # no load on the machine can make it less
        monkeypatch.setenv("LINK", str(process.pid))
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
        yield process
        for started in STARTED:
            kill(started)
        process.kill()


def kill(node):
    """SIGKILL for all its processes. torchrun's ranks would outlive it."""
    if node.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(node.pid)
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def on_node(number, *words, **variables):
    return start(str(number), *words, module=network.__name__, env=os.environ | variables)


def torchrun(*words):
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=node0:29400", "--rdzv-id=test"
    words = "--nnodes=2", "--nproc-per-node=1", *meeting, "-m", "rltrain", *words
    return [on_node(number, "torch.distributed.run", *words) for number in (0, 1)]


def one_rank_each(*words, nodes="01", **variables):
    """Started with torchrun's variables, but as forks, which need not import torch."""
    variables |= {"MASTER_ADDR": "node0", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": "test"}
    variables |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
    return [on_node(n, "tests.runtime.impatient", *words, **variables, RANK=n) for n in nodes]


def end_with(status, nodes):
    """What each of them has printed."""
    results = [finish(node) for node in nodes]
    assert [result.status for result in results] == [status] * len(nodes), results
    return [result.out + result.err for result in results]


@pytest.mark.parametrize(
    ("victim", "relaunch"), [(1, one_rank_each), pytest.param(0, torchrun, marks=pytest.mark.slow)]
)
def test_a_run_resumes_exactly_after_a_node_is_killed(link, victim, relaunch):
    nodes, unbroken = torchrun(*RUN), one_rank_each(*RUN, "dir=runs/unbroken")
    wait_until(HAS_SAVED, nodes[0])
    kill(nodes.pop(victim))
    assert f"Error: Rank {1 - victim} lost contact with another" in end_with(1, nodes)[0]
    assert info("runs/a")["status"] == ("failed" if victim else "running")
    end_with(0, unbroken)

    resumed_at = re.search(r"Resuming at step (\d+)\.", end_with(0, relaunch(*RUN))[0])
    assert 0 < int(resumed_at[1]) < 640
    assert_close(weights("runs/a"), weights("runs/unbroken"), rtol=0, atol=0)
    parts = (torch.load(f"runs/{run}/checkpoints/000000000640.rank1") for run in ("a", "unbroken"))
    assert_close(*(part["state"]["algorithm"]["model"] for part in parts), rtol=0, atol=0)
    for name in ("episodes", "eval"):
        assert rows(f"runs/a/{name}.csv") == rows(f"runs/unbroken/{name}.csv")
    assert {row["env"] for row in rows("runs/a/episodes.csv")} == {"0", "1", "2", "3"}


def test_both_nodes_end_when_the_link_goes_silent(link):
    nodes = one_rank_each(*ENDLESS, SILENCE="2")
    wait_until(HAS_SAVED, nodes[0])
    link.send_signal(signal.SIGSTOP)
    for printed in end_with(1, nodes):
        assert re.search("lost contact with another.*timed out", printed)
    assert info("runs/a")["status"] == "failed"


def test_a_folder_that_the_nodes_do_not_share_is_refused(link):
    for folder in ("runs", "node1.disk/a"):
        Path(folder).mkdir(parents=True)
    for printed in end_with(2, one_rank_each(*RUN)):
        assert re.search("Rank 1 on node1 sees another .*runs/a .* all nodes share", printed)
    assert [*Path("runs").iterdir(), *Path("node1.disk/a").iterdir()] == []


def test_names_that_resolve_to_loopback_need_the_interface(link):
    nodes = one_rank_each(*RUN, OWN_ADDRESS="127.0.1.1")
    wait_until(lambda: any(node.poll() is not None for node in nodes), link)
    refused = next(node for node in nodes if node.poll() is not None)  # gloo picks who calls
    assert "set GLOO_SOCKET_IFNAME" in end_with(1, [refused])[0]
    for node in nodes:
        kill(node)
        node.wait()
    remedy = {"OWN_ADDRESS": "127.0.1.1", "GLOO_SOCKET_IFNAME": network.INTERFACE}
    end_with(0, one_rank_each(*RUN, "steps=64", **remedy))


def test_a_rank_does_not_wait_for_ever_for_another_to_join(link):
    (printed,) = end_with(1, one_rank_each(*RUN, nodes="0", START="0.1"))
    assert "Error: Rank 0 could not join the others" in printed


@pytest.mark.slow
def test_a_rank_may_be_busy_for_longer_than_it_may_take_to_join_or_be_silent(link):
    nodes = one_rank_each(*RUN, SILENCE="2", START="3")
    wait_until(HAS_SAVED, nodes[0])
    nodes[0].send_signal(signal.SIGSTOP)
    time.sleep(5)
    assert info("runs/a")["status"] == "running"
    nodes[0].send_signal(signal.SIGCONT)
    end_with(0, nodes)


# `srun` drops its flag and the word `torchrun`, and gives the highest status, as Slurm's does.
SLURM = """
scontrol() { if [ $1 = show ]; then printf 'node0\\nnode1\\n'; else echo "$@" >> requeued; fi; }
on_node() { "$PYTHON" -m tests.runtime.network $1 torch.distributed.run "${@:4}" %s; }
srun() {
  on_node 1 "$@" &
  on_node 0 "$@"; local first=$?
  wait $!; return $(( $? > first ? $? : first ))
}
"""


@pytest.mark.slow
def test_the_slurm_script_of_the_docs_requeues_a_run_until_it_has_finished(link):
    page = (ROOT / "docs" / "devices.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```sh\n(#!.*?)```", page, re.DOTALL)
    script = script.replace("--nproc-per-node 4", "--nproc-per-node 2").replace("hopper", "a")
    shrinking = [word for word in RUN if not word.startswith(("dir=", "resume="))]
    job = os.environ | {"SLURM_JOB_NODELIST": "node[0-1]", "SLURM_JOB_NUM_NODES": "2"}
    job |= {"SLURM_JOB_ID": "7", "PYTHON": sys.executable}

    def sbatch():
        command = "bash", "-c", SLURM % shlex.join([*shrinking, "steps=1280"]) + script
        STARTED.append(subprocess.Popen(command, env=job))
        return STARTED[-1]

    first = sbatch()
    wait_until(HAS_SAVED, first)
    first.send_signal(signal.SIGUSR1)
    assert (finish(first).status, info("runs/a")["status"]) == (1, "stopped")
    assert (finish(sbatch()).status, info("runs/a")["status"]) == (0, "finished")
    assert Path("requeued").read_text() == "requeue 7\n"
    assert [each["exact"] for each in info("runs/a")["resumes"]] == [True]
