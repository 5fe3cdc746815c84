"""Sorts runs into groups that differ only in seed, and names each: by its settings, or as asked."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import Any

from rltrain.config.migrations import upgraded
from rltrain.config.secrets import hidden
from rltrain.errors import BadInput
from rltrain.reports.catalogue import Notify, StoredRun
from rltrain.runs.settings import learning_settings, spelled

_MOST_KEYS_IN_A_NAME = 3
_DECIMAL = re.compile(r"(?<![\w./\\=])\d+\.\d+(?:e[-+]?\d+)?(?![\w./\\])")  # not inside a path
_TYPED_DIGITS = 5  # a person chose a number of up to this many, so it stays


@dataclass
class Group:
    """Runs that differ only in their seeds."""

    env: str
    settings: dict[str, str]  # spelled; a null is left out, and so equals a missing key
    runs: list[StoredRun]
    label: str = ""
    differences: dict[str, str] = field(default_factory=dict)  # from others of its env and algo

    @property
    def cost_limit(self) -> float | None:
        return self.runs[0].cost_limit

    @property
    def is_baseline(self) -> bool:
        return self.runs[0].is_baseline


def group_runs(runs: Sequence[StoredRun], notify: Notify) -> list[Group]:
    """Group the runs that have the same env, label and learning settings."""
    groups: dict[Any, Group] = {}
    configs = [upgraded(run.config) for run in runs]
    shown = _comparable_settings(runs, [hidden(own, told_apart=True) for own in configs])
    for run, settings, own in zip(runs, _comparable_settings(runs, configs), shown, strict=True):
        identity = run.env, run.label, frozenset(settings.items())
        groups.setdefault(identity, Group(run.env, own, [])).runs.append(run)
    for env in dict.fromkeys(group.env for group in groups.values()):
        _name([group for group in groups.values() if group.env == env], notify)
    for group in groups.values():
        _notice_hidden_differences(group, notify)
    return list(groups.values())


def _comparable_settings(runs: Sequence[StoredRun], configs: list[Any]) -> list[dict[str, str]]:
    first_paths: dict[str, str] = {}  # of each env file's contents
    comparable = []
    for run, config in zip(runs, configs, strict=True):
        settings = learning_settings(config)
        if isinstance(variables := run.info.get("variables"), dict):  # the config lacks the values
            settings |= {f"${name}": f"<{own}>" for name, own in variables.items()}
        texts = {key: spelled(value) for key, value in settings.items() if value is not None}
        for path, digest in _env_files(run):  # a copy of the file is the same env
            first = first_paths.setdefault(digest, path)
            texts = {key: text.replace(f"{path}:", f"{first}:") for key, text in texts.items()}
        for key in texts.keys() & {"init_from", "teacher"}:  # each seed may have its own such run
            texts[key] = re.sub(rf"\bseed={run.seed}\b", "seed=*", texts[key])
        comparable.append(texts)
    return comparable


def _name(groups: list[Group], notify: Notify) -> None:
    """`groups` are those of one env."""
    by_algo, by_label = defaultdict(list), defaultdict(list)
    for group in groups:
        by_algo[group.runs[0].algo].append(group)
        by_label[group.runs[0].label].append(group)
    for same_algo in by_algo.values():
        keys = _differing_keys(same_algo)
        for group in same_algo:
            group.differences = {key: group.settings.get(key, "null") for key in keys}

    for label, same_label in by_label.items():
        if not label:
            for algo, same_algo in by_algo.items():
                for group, words in zip(same_algo, _distinctions(same_algo), strict=True):
                    if not group.runs[0].label:
                        prefix = [algo] if len(by_algo) > 1 or not words else []
                        group.label = ", ".join([*prefix, *words])
        elif len(same_label) == 1:
            same_label[0].label = label
        else:
            for group, words in zip(same_label, _distinctions(same_label), strict=True):
                group.label = f"{label} ({', '.join(words)})"
            keys = _differing_keys(same_label)
            notify(
                f"The runs labelled {label} on {groups[0].env} differ in "
                f"{'algo' if 'algo.name' in keys else ', '.join(keys)}, so they are not pooled."
            )

    seen: Counter[str] = Counter()
    for group in sorted(groups, key=lambda group: not group.runs[0].label):
        seen[group.label] += 1
        if seen[group.label] > 1:  # a label that reads like one of our names
            group.label += f" #{seen[group.label]}"


def _differing_keys(groups: Sequence[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return [key for key in keys if _kinds(groups, [key]) > 1]


def _kinds(groups: Sequence[Group], keys: Iterable[str]) -> int:
    return len({tuple(group.settings.get(key) for key in keys) for group in groups})


def _distinctions(groups: Sequence[Group]) -> list[list[str]]:
    """`key=value` words for each group: all that differ, or if many do, enough to tell."""
    keys = shown = _differing_keys(groups)
    if len(keys) > _MOST_KEYS_IN_A_NAME:
        shown = ["algo.name"] if "algo.name" in keys else []
        while _kinds(groups, shown) < _kinds(groups, keys):
            shown.append(max(keys, key=lambda key: _kinds(groups, [*shown, key])))
    more = len(keys) - len(shown) if "algo.name" not in keys else 0
    words: list[list[str]] = [[] for _ in groups]
    for key in shown:
        values = [group.settings.get(key, "null") for group in groups]
        short = _rounded(values)
        for own, value in zip(words, values, strict=True):
            own.append(f"{key.removesuffix('.name')}={short[value]}")
    return [[*own, f"+{more} more"] if more else own for own in words]


def _notice_hidden_differences(group: Group, notify: Notify) -> None:
    """Those that config.yaml does not show."""
    if len({tuple(digest for _, digest in _env_files(run)) for run in group.runs}) > 1:
        notify(f"The file of {group.env} was edited between the runs of {group.label}.")
    for run in group.runs:
        changes = [resume.get("changes") for resume in _entries(run, "resumes")]
        changed = {key: None for each in changes if isinstance(each, dict) for key in each}
        if keys := [key for key in learning_settings(changed) if key not in ("steps", "env.id")]:
            notify(f"{run.path} changed {', '.join(keys)} in a resume; its last values count.")


def _env_files(run: StoredRun) -> list[tuple[str, str]]:
    return [(str(file.get("path")), str(file.get("sha256"))) for file in _entries(run, "env_files")]


def _entries(run: StoredRun, name: str) -> list[dict[str, Any]]:
    listed = run.info.get(name)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _rounded(values: Collection[str]) -> dict[str, str]:
    """Each of one key's spelled values, with as few digits as still tell them all apart."""
    for digits in range(3, 17):
        short = {value: _with_digits(value, digits) for value in values}
        if len(set(short.values())) == len(short):
            return short
    return {value: value for value in values}


def _with_digits(value: str, digits: int) -> str:
    def shorten(match: re.Match[str]) -> str:
        significant = match[0].partition("e")[0].replace(".", "").lstrip("0")
        if len(significant) <= _TYPED_DIGITS:
            return match[0]
        # What matters in a discount is its distance to 1, which comes after the nines.
        nines = re.match(r"0\.9(9*)", match[0])
        whole_digits = len(match[0].partition(".")[0])
        return f"{float(match[0]):.{max(digits + (len(nines[1]) if nines else 0), whole_digits)}g}"

    return _DECIMAL.sub(shorten, value)


def _readings(word: str) -> list[tuple[str, str]]:
    """Each way to cut `NAME=RUNS`, whose sides may hold `=` too, the shortest name first."""
    return [(word[:at], word[at + 1 :]) for at in range(1, len(word) - 1) if word[at] == "="]


def _named_folder(word: str) -> tuple[str, Path] | None:
    for name, text in _readings(word):
        if os.path.isdir(path := os.path.expanduser(text)):  # noqa: PTH111, PTH112 (never raise)
            return name, Path(path)
    return None


def named_folders(words: Sequence[str]) -> dict[Path, str]:
    """The name of each folder that a word such as `Tuned=runs/tuned` names."""
    names: dict[Path, str] = {}
    for name, folder in filter(None, map(_named_folder, words)):
        if names.setdefault(folder, name) != name:
            raise BadInput(f"{folder} is named both {names[folder]} and {name}. Keep one of them.")
    return names


def rename_groups(groups: Sequence[Group], words: Sequence[str]) -> list[str]:
    """Apply words such as `PPO=ppo`. Returns those that name neither a folder nor a group."""
    labels = {group.label for group in groups}
    names: dict[str, str] = {}
    unused = []
    for word in filterfalse(_named_folder, words):
        name, label = next((each for each in _readings(word) if each[1] in labels), ("", ""))
        if not name:
            unused.append(word)
        elif names.setdefault(label, name) != name:
            raise BadInput(f"{label} is named both {names[label]} and {name}. Keep one of them.")
    taken = set()
    for group in groups:
        group.label = names.get(group.label, group.label)
        if (group.env, group.label) in taken:
            raise BadInput(f"Two groups would be called {group.label}. Give each its own name.")
        taken.add((group.env, group.label))
    return unused
