"""Turns recorded steps into native code for the CPU, through the cache."""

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

from rltrain.compile import native_builder
from rltrain.compile.native_cache import CacheEntry, cache_folder, cache_key
from rltrain.compile.recording import Recording, Segment
from rltrain.compile.torch_private import can_load_native, load_native

Waiting = Callable[[], AbstractContextManager[object]]  # shows the user that a build is on

_LOG = "build.log"
_OVERHEAD = 10_000  # the time of an empty build, in characters of source


class CannotCompile(Exception):
    """This machine cannot build or load native code. The message says why."""


def native_steps(
    recordings: Sequence[Recording], while_building: Waiting
) -> list[Callable[[], object]]:
    """A native function for each recording, built first where the cache lacks it."""
    _check_toolchain()
    segments = {cache_key(s.source): s for recording in recordings for s in recording.segments}
    try:
        libraries = {key: CacheEntry(key).find() for key in segments}
        missing = {key: segment for key, segment in segments.items() if libraries[key] is None}
        if missing:
            with while_building():
                libraries |= _build_all(missing)
    except OSError as error:
        raise CannotCompile(
            f"cannot use the cache in {cache_folder()} ({error}); set RLTRAIN_CACHE"
        ) from error
    try:
        codes = {key: load_native(Path(str(library))) for key, library in libraries.items()}
    except RuntimeError as error:
        raise CannotCompile(f"cannot load the built code: {error}".splitlines()[0]) from error
    return [
        recording.playback([codes[cache_key(source)] for source in recording.sources()])
        for recording in recordings
    ]


def _check_toolchain() -> None:
    # Checked even when the cache is warm, so that the cache never decides how a command runs.
    if os.name != "posix" or not can_load_native():
        raise CannotCompile("this platform or torch version cannot load native code")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        raise CannotCompile(f"no C++ compiler ({compiler}) was found; install one, or set CXX")


def _build_all(segments: dict[str, Segment]) -> dict[str, Path]:
    entries = {key: CacheEntry(key) for key in sorted(segments)}
    with ExitStack() as stack:
        for entry in entries.values():  # jobs that lock in one order cannot deadlock
            stack.enter_context(entry.lock)
        # Another job may have built some while we waited.
        libraries = {key: library for key, entry in entries.items() if (library := entry.find())}
        builds = []
        for share in _shares({k: s for k, s in segments.items() if k not in libraries}):
            builds.append((share, *stack.enter_context(_building(share))))
        for share, process, folder in builds:
            if process.wait() != 0:
                log = shutil.copyfile(folder / _LOG, entries[next(iter(share))].folder / _LOG)
                raise CannotCompile(f"the build failed, see {log}")
            libraries |= {key: entries[key].store(folder / f"{key}.so") for key in share}
    return libraries


def _shares(segments: dict[str, Segment]) -> list[dict[str, Segment]]:
    """Even shares of the work, for a process on each core: each pays for importing inductor."""
    shares: list[dict[str, Segment]] = [{} for _ in range(min(len(segments), 2))]
    for key, segment in sorted(segments.items(), key=lambda item: -len(item[1].source)):
        lightest = min(shares, key=lambda own: sum(_OVERHEAD + len(s.source) for s in own.values()))
        lightest[key] = segment
    return shares


@contextmanager
def _building(segments: dict[str, Segment]) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    # A space in the path breaks inductor's command lines.
    parent = "/tmp" if " " in tempfile.gettempdir() else None
    with tempfile.TemporaryDirectory(prefix="rltrain-build-", dir=parent) as name:
        folder = Path(name)
        request = {
            key: (s.source, [(str(t.dtype).removeprefix("torch."), len(t)) for t in s.turns[0]])
            for key, s in segments.items()
        }
        (folder / native_builder.REQUEST).write_text(json.dumps(request), encoding="utf-8")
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
