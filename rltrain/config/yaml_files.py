"""Reads a YAML file of config keys, within limits, and finds what YAML would misread in it."""

import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.limits import MOST_FILE_BYTES, MOST_FILE_VALUES, MOST_LEVELS
from rltrain.config.migrations import stored_version
from rltrain.errors import BadInput
from rltrain.system.console import show

# What an editor or a paste leaves in a line that YAML then fails on.
_FIXES = {
    "\t": "Indent with spaces.",
    "\u00a0": "Replace the non-breaking spaces in or above that line with plain ones.",
    "```": "Remove the Markdown fence.",
}
_NUMBER = r"[-+]?\d[\d_]*(\.\d+)?"
# Each spelling of a plain value, how YAML reads it, and what to write. `{}` is the value.
_MISREAD_NUMBERS = (
    (r"[-+]?[1-9][\d_]*(:[0-5]?\d)+(\.\d*)?", "a number in base 60", 'For text, write "{}".'),
    (r"[-+]?0[0-7_]*[1-7][0-7_]+", "an octal number", 'Drop the leading 0, or write "{}".'),
)
_MISREAD_TEXTS = (
    (r"None", "text", 'Write null, or "None" for the text.'),
    (r"\([^()]*(,.*\))?|\(\)|\(\(.*", "text", 'Write a list in [brackets], or "{}" for the text.'),
    (
        rf"{_NUMBER}(, ?{_NUMBER})+",
        "text",
        'Write a number as 0.5 or 1_000, a list as [1, 2], or "{}" for the text.',
    ),
    (
        r"(?i)[-+]?((np|numpy|math)\.)?(inf|nan)|[-+]?float\(.*\)",
        "text",
        'Write .inf, -.inf or .nan, or "{}" for the text.',
    ),
    (r"[-+]\.\d+([eE][-+]?\d+)?|\.\d+[eE]\d+", "text", "Put a 0 before the point."),
    (r"[\u2212\u2013]\d[\d._e-]*", "text", "Write the minus sign as a plain -."),
    (
        r"[\u201c\u201e\u2018].*[\u201c\u201d\u2019]",
        "text with its curly quotes",
        "Use plain quotes.",
    ),
)
_TEXT_KEYS = ("label", "dir", "init_from", "teacher", "data", "hydra")  # these take any text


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


def read_users_yaml(path: Path) -> YamlFile:
    """Read a file that a person wrote. Refuse what is surely misread, and note what may be."""
    file = read_yaml(path)
    if stored_version(file.values):  # rltrain wrote it
        return file
    faults, notes = list[str](), list[str]()
    for key, node in _scalars(file.root, ""):
        place = f"{path}, line {node.start_mark.line + 1}"
        if fault := _fault(key, node):
            faults.append(f"{place}: {fault}")
        elif _is_doubtful_switch(key, node):
            meaning = str(node.value.lower() in ("yes", "on")).lower()
            notes.append(
                f"{place}: YAML reads {key}: {node.value} as {meaning}. "
                f'Write {meaning}, or "{node.value}" for the text.'
            )
    if faults:
        raise BadInput("\n".join(dict.fromkeys(faults)))
    for note in notes:
        _note_once(note)
    return file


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


@functools.cache  # Hydra loads a file many times
def _note_once(note: str) -> None:
    show(f"Note: {note}", sys.stderr)


def _fault(key: str, node: yaml.ScalarNode) -> str | None:
    if re.search(r"(^|\.)[\u00a0\u200b\u3000]", key):
        return "the key starts with a non-breaking or invisible space. Indent with plain spaces."
    if node.style == '"' and re.match(r"[A-Za-z]:[\x00-\x1f]", node.value):
        return f"the backslashes in {key} are escapes within double quotes. Use single quotes."
    if node.style:
        return None
    if re.search(r"^\u00a0|:\u00a0|\u00a0$", node.value):
        return f"the value of {key} has a non-breaking space. Replace it with a plain one."
    if not node.value and re.search(r"\w:\S+$", key):  # as in {size:9}
        return f"YAML reads {key} as one key. Put a space after the colon."
    takes_text = re.split(r"[./]", key)[0] in _TEXT_KEYS
    for pattern, reading, fix in (*_MISREAD_NUMBERS, *(() if takes_text else _MISREAD_TEXTS)):
        if re.fullmatch(pattern, node.value):
            return f"YAML reads {key}: {node.value} as {reading}. {fix.format(node.value)}"
    return None


def _is_doubtful_switch(key: str, node: yaml.ScalarNode) -> bool:
    """rltrain's own keys have types. An argument such as `country: NO` has none to go by."""
    is_switch = node.tag.endswith(":bool") and node.value.lower() not in ("true", "false")
    return is_switch and bool({"kwargs", "wrappers"} & set(key.split(".")))


def _scalars(node: yaml.Node, key: str) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each single value under `node`, with its dotted key."""
    if isinstance(node, yaml.ScalarNode):
        yield key, node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _scalars(item, key)
    else:
        for name, value in node.value:
            inner = key if name.value == "<<" else f"{key}.{name.value}".removeprefix(".")
            yield from _scalars(value, inner)
