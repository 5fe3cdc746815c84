"""The signals that ask a process to stop, and how to hold them back while it starts."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)

Handler = Callable[[int, FrameType | None], object] | signal.Handlers

_deferred: list[int] = []


def heeded(numbers: Sequence[int] = STOP_SIGNALS) -> list[int]:
    """Those of the signals that may get a handler. Under `nohup`, SIGHUP has to stay ignored."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        return [number for number in numbers if number != signal.SIGHUP]
    return list(numbers)


@contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """A process started in here gets no stop signal until it calls `handle_stop_signals`.

    Windows cannot block signals, so such a process also calls `defer_stop_signals` first thing.
    """
    if sys.platform == "win32":
        yield
    else:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def defer_stop_signals() -> None:
    """Keep the stop signals that come for the next `handle_stop_signals`."""
    for number in heeded():
        signal.signal(number, lambda number, _: _deferred.append(number))


def handle_stop_signals(handler: Handler, numbers: Sequence[int] = STOP_SIGNALS) -> None:
    """Give these signals to `handler` from now on, also those that were blocked or deferred."""
    for number in heeded(numbers):
        signal.signal(number, handler)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    for number in set(_deferred) & set(numbers):
        _deferred.remove(number)
        signal.raise_signal(number)


def ignore_stop_signals() -> None:
    """Sit out every stop signal. Unlike with `SIG_IGN`, child processes do not inherit this."""
    for number in heeded():
        signal.signal(number, lambda *_: None)


def signal_self(number: int) -> None:
    """Have the main thread handle a signal. Any thread may call this."""
    if sys.platform == "win32":
        signal.raise_signal(number)  # os.kill would end the process without asking it
    else:
        os.kill(os.getpid(), number)  # unlike raise_signal, it wakes a main thread that waits


def killing_signal(exit_code: int | None) -> str | None:
    """The name of the signal that ended a child process, if one did."""
    if exit_code is not None and -exit_code in set(signal.Signals):
        return signal.Signals(-exit_code).name
    return None


def format_exit_code(exit_code: int | None) -> str:
    """Windows reports a crash with a large code that is known in hex, such as 0xC0000005."""
    return f"0x{exit_code:X}" if exit_code and exit_code >= 0x8000_0000 else str(exit_code)
