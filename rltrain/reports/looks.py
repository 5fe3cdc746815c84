"""A group's colour, dashes and marker: its look, a number that `looks.json` remembers."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from rltrain.reports.text import natural_order
from rltrain.runtime.storage import write_text

_FILE = "looks.json"
_PLAIN = 7  # the first looks are solid lines, one of each colour


def assigned(labels: Collection[str], known: Mapping[str, int], count: int) -> dict[str, int]:
    """A look below `count` for each label: its `known` one, unless another label has that too.

    Any other gets the first that is free. `known` has the latest choices last.
    """
    looks: dict[str, int] = {}
    for label in reversed(list(known)):
        if label in labels and known[label] in set(range(count)) - set(looks.values()):
            looks[label] = known[label]
    for label in sorted(set(labels) - set(looks), key=natural_order):
        here, elsewhere = Counter(looks.values()), set(known.values())
        # Among the plain lines, one that no earlier figure has used comes first.
        looks[label] = min(range(count), key=lambda x: (here[x], x // _PLAIN, x in elsewhere))
    return looks


def remembered(folder: Path) -> dict[str, int]:
    """The looks of the earlier comparisons in `folder` and beside it. Its own count most."""
    files: list[Path] = []
    with suppress(OSError):
        beside = folder.absolute().parent.glob(f"*/{_FILE}")
        files = sorted(beside, key=lambda file: file.stat().st_mtime)
    known: dict[str, int] = {}
    for file in [*files, folder / _FILE]:
        with suppress(OSError, ValueError, TypeError, AttributeError):  # it is only a hint
            own = {label: int(x) for label, x in json.loads(file.read_bytes()).items()}
            known = {label: x for label, x in known.items() if label not in own} | own
    return known


def remember(folder: Path, looks: Mapping[str, int]) -> None:
    """Write them for the next comparison, after those that `folder` knows already."""
    earlier = {label: x for label, x in remembered(folder).items() if label not in looks}
    write_text(folder / _FILE, json.dumps(earlier | dict(looks), indent=2) + "\n")
