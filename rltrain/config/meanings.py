"""What the comments in a config's YAML say: the meaning of each key, and of the whole file."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import yaml


class Entry(NamedTuple):
    """A key, with its value as it is written and the comment on its line."""

    key: str
    written: str
    meaning: str


def entries(name: str, text: str) -> Iterator[Entry]:
    """The keys of the config `name`, such as `algo/ppo`, whose file holds `text`."""
    group = "" if text.startswith("# @package _global_") else name.rpartition("/")[0]
    if isinstance(root := yaml.compose(text), yaml.MappingNode):
        yield from _entries(root, text, group and f"{group.partition('/')[0]}.")


def summary(text: str) -> str:
    """The first sentence of the comment at the top of a file."""
    comments = takewhile(lambda line: line.startswith("#"), text.splitlines())
    words = " ".join(line.lstrip("# ") for line in comments if "@package" not in line)
    return words.partition(". ")[0].removesuffix(".")


def _entries(node: yaml.MappingNode, text: str, prefix: str) -> Iterator[Entry]:
    for key, value in node.value:
        if key.value in ("defaults", "hydra"):
            continue
        if isinstance(value, yaml.MappingNode) and not value.flow_style:
            yield from _entries(value, text, f"{prefix}{key.value}.")
        else:
            rest_of_line = text[value.end_mark.index :].partition("\n")[0]
            written = text[value.start_mark.index : value.end_mark.index]
            yield Entry(prefix + key.value, written, rest_of_line.partition("# ")[2])
