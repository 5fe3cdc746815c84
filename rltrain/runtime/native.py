"""Turns recorded steps into native code for the CPU, through the cache."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from rltrain.runtime import native_builder
from rltrain.runtime.native_cache import CacheEntry, cache_folder, cache_key
from rltrain.runtime.recording import Recording
from rltrain.runtime.torch_private import can_load_native, load_native

Waiting = Callable[[], AbstractContextManager[object]]  # shows the user that a build is on

_LOG = "build.log"


class CannotCompile(Exception):
    """This machine cannot build or load native code. The message says why."""


def native_steps(
    recordings: Sequence[Recording], while_building: Waiting
) -> list[Callable[[], object]]:
    """A native function for each recording, built first where the cache lacks it."""
    _check_toolchain()
    keys = [cache_key(recording) for recording in recordings]
    try:
        libraries = {key: CacheEntry(key).find() for key in keys}
        missing = {k: r for k, r in zip(keys, recordings, strict=True) if libraries[k] is None}
        if missing:
            with while_building():
                libraries |= _build_all(missing)
    except OSError as error:
        raise CannotCompile(
            f"cannot use the cache in {cache_folder()} ({error}); set RLTRAIN_CACHE"
        ) from error
    try:
        return [
            functools.partial(load_native(Path(str(libraries[key]))), recording.inputs)
            for key, recording in zip(keys, recordings, strict=True)
        ]
    except RuntimeError as error:
        raise CannotCompile(f"cannot load the built code: {error}".splitlines()[0]) from error


def _check_toolchain() -> None:
    # Checked even when the cache is warm, so that the cache never decides how a command runs.
    if os.name != "posix" or not can_load_native():
        raise CannotCompile("this platform or torch version cannot load native code")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        raise CannotCompile(f"no C++ compiler ({compiler}) was found; install one, or set CXX")


def _build_all(recordings: dict[str, Recording]) -> dict[str, Path]:
    libraries, builds = {}, []
    with ExitStack() as stack:
        for key in sorted(recordings):  # jobs that lock in one order cannot deadlock
            entry = CacheEntry(key)
            stack.enter_context(entry.lock)
            if library := entry.find():  # another job built it while we waited
                libraries[key] = library
            else:
                builds.append((key, entry, *stack.enter_context(_building(recordings[key]))))
        for key, entry, process, folder in builds:
            if process.wait() != 0:
                log = shutil.copyfile(folder / _LOG, entry.folder / _LOG)
                raise CannotCompile(f"the build failed, see {log}")
            libraries[key] = entry.store(folder / native_builder.LIBRARY)
    return libraries


@contextmanager
def _building(recording: Recording) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    # A space in the path breaks inductor's command lines.
    parent = "/tmp" if " " in tempfile.gettempdir() else None
    with tempfile.TemporaryDirectory(prefix="rltrain-build-", dir=parent) as name:
        folder = Path(name)
        inputs = [(str(t.dtype).removeprefix("torch."), len(t)) for t in recording.inputs]
        request = json.dumps({"source": recording.source, "inputs": inputs})
        (folder / native_builder.REQUEST).write_text(request, encoding="utf-8")
        with (
            (folder / _LOG).open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", native_builder.__name__, name],
                env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": name, "TMPDIR": name},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that one signal ends the compiler too
            ) as process,
        ):
            try:
                yield process, folder
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
