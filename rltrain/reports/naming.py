"""The names that a user gives to runs, with words such as `Tuned=runs/tuned` or `PPO=ppo`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rltrain.errors import BadInput
from rltrain.reports.groups import Group


@dataclass(frozen=True)
class Naming:
    """A word `NAME=RUNS`, in which both sides may hold further `=` signs."""

    word: str

    def readings(self) -> Iterator[tuple[str, str]]:
        """Each way to cut it into a name and what is named, the shortest name first."""
        for at, char in enumerate(self.word):
            if char == "=" and 0 < at < len(self.word) - 1:
                yield self.word[:at], self.word[at + 1 :]

    def of_a_folder(self) -> tuple[str, Path] | None:
        """The name and the folder, if it names one."""
        for name, text in self.readings():
            if os.path.isdir(path := os.path.expanduser(text)):  # noqa: PTH111, PTH112 (never raise)
                return name, Path(path)
        return None


def named_folders(namings: Sequence[Naming]) -> dict[Path, str]:
    """The name of each folder that is given one."""
    names: dict[Path, str] = {}
    for name, folder in filter(None, (naming.of_a_folder() for naming in namings)):
        if names.setdefault(folder, name) != name:
            raise BadInput(f"{folder} is named both {names[folder]} and {name}. Keep one of them.")
    return names


def rename_groups(groups: Sequence[Group], namings: Sequence[Naming]) -> list[Naming]:
    """Apply the namings of groups. Returns those that name neither a folder nor a group."""
    labels = {group.label for group in groups}
    names: dict[str, str] = {}
    unused = []
    for naming in namings:
        if naming.of_a_folder():
            continue
        name, label = next((each for each in naming.readings() if each[1] in labels), ("", ""))
        if not name:
            unused.append(naming)
        elif names.setdefault(label, name) != name:
            raise BadInput(f"{label} is named both {names[label]} and {name}. Keep one of them.")
    taken = set()
    for group in groups:
        group.label = names.get(group.label, group.label)
        if (group.env, group.label) in taken:
            raise BadInput(f"Two groups would be called {group.label}. Give each its own name.")
        taken.add((group.env, group.label))
    return unused
