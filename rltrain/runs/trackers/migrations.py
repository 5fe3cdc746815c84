"""Brings the `trackers.json` of an older rltrain up to date."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrain.runtime.storage import DamagedFile, load_json


def upgraded_state(contents: dict[str, Any], file: Path) -> dict[str, Any]:
    """Version 1 has no `folder`, but the log names it. It counts if it still holds this run."""
    if "folder" in contents:
        return contents
    with suppress(OSError, DamagedFile):
        log = file.with_name("train.log").read_text(encoding="utf-8", errors="replace")
        if found := re.search(r"(?m)^\S+ \S+ +folder +(.+)$", log):
            path = Path(contents["directory"], found[1]).resolve()
            if load_json(path / file.name, "trackers").get("id") == contents["id"]:
                return contents | {"folder": {"path": str(path), "inode": path.stat().st_ino}}
    return contents
