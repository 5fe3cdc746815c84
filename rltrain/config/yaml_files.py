"""Reads a YAML file of config keys, within limits, and explains why it cannot be read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.limits import MOST_FILE_BYTES, MOST_FILE_VALUES, MOST_LEVELS
from rltrain.errors import BadInput

# What an editor or a paste leaves in a line that YAML then fails on.
_FIXES = {
    "\t": "Indent with spaces.",
    "\u00a0": "Replace the non-breaking spaces in or above that line with plain ones.",
    "```": "Remove the Markdown fence.",
}


@dataclass(frozen=True)
class YamlFile:
    """A file's values, and how they were written."""

    path: Path
    text: str
    values: dict[Any, Any]
    root: yaml.MappingNode  # the syntax tree, which knows each value's line and spelling


def read_yaml(path: Path) -> YamlFile:
    """Read a file that holds a mapping, or raise `BadInput` with the line and the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_FILE_BYTES + 1)
        if len(data) > MOST_FILE_BYTES:
            raise BadInput(f"it is over the limit of {MOST_FILE_BYTES // 1024} KB. Check the path.")
        _refuse_runaway(data)
        loader = _Loader(data)  # given bytes, YAML itself finds the encoding from a BOM
        root = yaml.compose(data, _Loader) or yaml.MappingNode("tag:yaml.org,2002:map", [])
        if not isinstance(root, yaml.MappingNode):
            raise BadInput("it should hold keys and values, such as `env: CartPole-v1`.")
        text = data.decode(str(loader.encoding)).removeprefix("\ufeff")
        return YamlFile(path, text, loader.get_single_data() or {}, root)
    except FileNotFoundError:
        raise BadInput(f"The config file {path} does not exist. Check the path.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise BadInput(f"Cannot read the config file {path}: {_reason(error)}") from None


class _Loader(yaml.SafeLoader):
    """YAML as Hydra reads it: `1e-3` is a number, a date is text, and no key may stand twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.tag == self.DEFAULT_SCALAR_TAG and key.value in seen:
                problem = f"found duplicate key {key.value}"
                raise yaml.constructor.ConstructorError(
                    "while constructing a mapping", node.start_mark, problem, key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?\d+(_\d+)*(\.[\d_]*)?[eE][-+]?\d+$"),
    list("-+0123456789"),
)


def _reason(error: Exception) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return f"byte {error.position} is not text in UTF-8 or UTF-16. Save it as UTF-8."
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        opened = (
            f"{error.context} (line {error.context_mark.line + 1}), " if error.context_mark else ""
        )
        near = "".join((mark.buffer or "").splitlines()[max(mark.line - 1, 0) : mark.line + 1])
        fixes = "".join(f" {fix}" for text, fix in _FIXES.items() if text in near)
        return f"line {mark.line + 1}: {opened}{error.problem}.{fixes}"
    return getattr(error, "strerror", None) or str(error)


@dataclass
class _Extent:
    """How much a list or a mapping holds, with its aliases expanded."""

    anchor: str | None = None
    values: int = 1
    levels: int = 0


def _refuse_runaway(data: bytes) -> None:
    """Count from the parser's events, because a few aliases can stand for billions of values."""
    total, anchored, opened = 0, dict[str | None, _Extent](), [_Extent()]
    for event in yaml.parse(data, yaml.SafeLoader):
        assert event.start_mark
        line, ended = f"line {event.start_mark.line + 1}", _Extent(values=0)
        if isinstance(event, yaml.AliasEvent):
            if any(each.anchor == event.anchor for each in opened):
                raise BadInput(f"{line}: the alias *{event.anchor} stands inside itself.")
            ended = anchored.get(event.anchor, _Extent())
            total += ended.values
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Extent(event.anchor, levels=1))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = opened.pop()
            anchored[ended.anchor] = ended
        elif isinstance(event, yaml.ScalarEvent):
            ended, total = _Extent(), total + 1
        opened[-1].values += ended.values
        opened[-1].levels = max(opened[-1].levels, ended.levels + 1)
        if len(opened) - 1 + ended.levels > MOST_LEVELS:
            raise BadInput(
                f"{line}: it nests deeper than the limit of {MOST_LEVELS} levels, "
                "with aliases expanded. Write the values out with less nesting."
            )
        if total > MOST_FILE_VALUES:
            raise BadInput(
                f"{line}: it is over the limit of {MOST_FILE_VALUES:,} values, with aliases "
                "expanded. Let the env load large data from a file of its own."
            )
