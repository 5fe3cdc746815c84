"""Ends a child process when its parent ends, however that happens.

A lifeline is a pipe from the parent to the child. The system closes it when the parent dies.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from rltrain.system.signals import signal_self

_PR_SET_PDEATHSIG = 1


def end_with_parent(lifeline: Connection, seconds_to_save: float = 0) -> None:
    """Kill this process once `lifeline` closes, and its process group too if it leads one.

    With `seconds_to_save`, it gets SIGTERM that long before. It also gets SIGTERM for each
    message on `lifeline`: on Windows, a parent has no other way to ask for a clean stop.
    """
    threading.Thread(target=_watch, args=(lifeline, seconds_to_save), daemon=True).start()
    if sys.platform == "linux" and not seconds_to_save:
        # Native code that hangs may never let that thread run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _watch(lifeline: Connection, seconds_to_save: float) -> None:
    with suppress(EOFError, OSError):
        while True:
            lifeline.recv_bytes()
            signal_self(signal.SIGTERM)
    if seconds_to_save:
        for stream in (1, 2):  # nobody reads them any more
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        signal_self(signal.SIGTERM)
        time.sleep(seconds_to_save)
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
