"""Finds values in a person's YAML file that YAML would read as something they did not mean."""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from rltrain.config.versions import stored_version
from rltrain.config.yaml_files import YamlFile, read_yaml
from rltrain.errors import BadInput
from rltrain.system.console import show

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
_TEXT_KEYS = ("label", "dir", "init_from", "data", "hydra")  # these take any text


def read_users_yaml(path: Path) -> YamlFile:
    """Read a file that a person wrote. Refuse what is surely misread, and note what may be."""
    file = read_yaml(path)
    for note in _check_spellings(file):
        _note_once(note)
    return file


@functools.cache  # Hydra loads a file many times
def _note_once(note: str) -> None:
    show(f"Note: {note}", sys.stderr)


def _check_spellings(file: YamlFile) -> list[str]:
    if stored_version(file.values):  # rltrain wrote it
        return []
    faults, notes = list[str](), list[str]()
    for key, node in _scalars(file.root, ""):
        place = f"{file.path}, line {node.start_mark.line + 1}"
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
    return list(dict.fromkeys(notes))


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
