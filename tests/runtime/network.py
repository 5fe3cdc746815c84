"""Two nodes on one Linux machine, for `test_nodes.py`. It needs no privilege.

Each node is a network namespace whose only way out is a tun device. The *link* is a process that
passes packets between the two, late. That needs no netem, which some kernels lack. Nothing here
has a name outside the processes, so it all ends with them.

    unshare -r python network.py                          the link, until its input is closed
    python -m tests.runtime.network NODE MODULE WORDS     `python -m MODULE WORDS` on a node
"""

import ctypes
import fcntl
import os
import queue
import runpy
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

DELAY = 0.002  # seconds, each way
ADDRESSES = "10.0.0.1", "10.0.0.2"
INTERFACE = "link0"
_NEW_MOUNTS, _NEW_HOSTNAME, _NEW_NETWORK = 0x20000, 0x4000000, 0x40000000
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_NAMESPACE_FILES = 100, 101  # the link holds the namespaces open under these numbers


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _run(*words):
    subprocess.run(words, check=True)


def _make_node(number):
    """Moves this process to a new network. Returns the far end of its tun device."""
    _libc("unshare", _NEW_NETWORK)
    os.dup2(os.open("/proc/self/ns/net", os.O_RDONLY), _NAMESPACE_FILES[number])
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH22x", INTERFACE.encode(), _TUN_WITHOUT_HEADER))
    _run("ip", "address", "add", f"{ADDRESSES[number]}/24", "dev", INTERFACE)
    for device in ("lo", INTERFACE):
        _run("ip", "link", "set", device, "up")
    return tun


def _relay(source, target):
    under_way = queue.SimpleQueue()

    def receive():
        while packet := os.read(source, 65536):
            under_way.put((time.monotonic() + DELAY, packet))

    def deliver():
        for due, packet in iter(under_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            os.write(target, packet)

    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()


def _round_trip():
    """The seconds until the first node refuses a connection from the second."""
    started = time.monotonic()
    with suppress(ConnectionRefusedError):
        socket.create_connection((ADDRESSES[0], 9), timeout=60)
    return time.monotonic() - started


def _link():
    """Prints the quickest of some round trips, once the nodes are ready."""
    _libc("unshare", _NEW_MOUNTS | _NEW_HOSTNAME)
    _run("mount", "--bind", "/etc/hosts", "/etc/hosts")  # fails here if it would on a node
    first, second = _make_node(0), _make_node(1)
    _relay(first, second)
    _relay(second, first)
    print(min(_round_trip() for _ in range(5)), flush=True)
    sys.stdin.read()


def _enter(number):
    """Moves this process to a node of the link whose pid is in LINK.

    If there is a folder `nodeN.disk`, the node sees that in place of `runs`. With OWN_ADDRESS, its
    own name resolves to that.
    """
    link, name = Path("/proc", os.environ["LINK"]), f"node{number}"
    files = link / "ns/user", link / f"fd/{_NAMESPACE_FILES[number]}"
    for file in [os.open(path, os.O_RDONLY) for path in files]:
        _libc("setns", file, 0)
    _libc("unshare", _NEW_MOUNTS | _NEW_HOSTNAME)
    socket.sethostname(name)
    hosts = {"localhost": "127.0.0.1", "node0": ADDRESSES[0], "node1": ADDRESSES[1]}
    hosts[name] = os.environ.get("OWN_ADDRESS", hosts[name])
    Path(f"{name}.hosts").write_text("".join(f"{at} {host}\n" for host, at in hosts.items()))
    _run("mount", "--bind", f"{name}.hosts", "/etc/hosts")
    if Path(f"{name}.disk").exists():
        _run("mount", "--bind", f"{name}.disk", "runs")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _link()
    else:
        _enter(int(sys.argv[1]))
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
