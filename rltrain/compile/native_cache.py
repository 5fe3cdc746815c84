"""The on-disk cache of native code.

An entry is one file, `KEY/CHECKSUM.so`, that appears by a rename. So a half-written entry is never
seen, a damaged one is noticed before it is loaded, and an entry in use is never rewritten.
"""

import hashlib
import os
import platform
import shutil
from pathlib import Path

import platformdirs
import torch
from filelock import FileLock

import rltrain

FORMAT_VERSION = 1  # raise it when the build options change


def cache_folder() -> Path:
    root = os.environ.get("RLTRAIN_CACHE") or platformdirs.user_cache_dir("rltrain")
    return Path(root).expanduser().absolute() / f"native-{FORMAT_VERSION}"


def cache_key(source: str) -> str:
    """A segment's source holds operations, shapes, dtypes and constants, but no contents."""
    machine = [platform.machine(), *platform.libc_ver(), _cpu_features()]
    versions = [rltrain.__version__, torch.__version__, platform.python_version()]
    return hashlib.sha256(repr([source, machine, versions]).encode()).hexdigest()[:32]


class CacheEntry:
    def __init__(self, key: str) -> None:
        self.folder = cache_folder() / key
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.folder / "lock")  # held while building

    def find(self) -> Path | None:
        for library in sorted(self.folder.glob("*.so")):
            if library.stem == _checksum(library):
                return library
        return None

    def store(self, built: Path) -> Path:
        """Call this with the lock held."""
        partial = self.folder / "partial"
        shutil.copyfile(built, partial)
        return partial.replace(self.folder / f"{_checksum(partial)}.so")


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


def _cpu_features() -> str:
    features = torch.backends.cpu.get_cpu_capability()
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():  # the build targets this very CPU, and clusters share home folders
        lines = cpuinfo.read_text(encoding="utf-8").splitlines()
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return features
