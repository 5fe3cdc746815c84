"""`rltrain list`: the algorithms, envs and presets that can be chosen by name."""

import importlib
import json
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rltrain.cli.arguments import read_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.config.meanings import summary
from rltrain.envs.spec import names_atari
from rltrain.errors import nearest
from rltrain.reports.text import aligned, printable
from rltrain.system.console import show

HELP = """\
rltrain list [algos|envs|presets] [WORD...] [--json]

Lists what algo=, env= and preset= take by name. Without a word, it gives an overview.

  rltrain list algos
  rltrain list envs lunar
  rltrain list presets sac

  WORD               only what has it in its name or description
  --config-dir DIR   adds your own
  --json             prints a list of objects, each with kind, name, about and, for an env,
                     the algorithms that have presets for it

Other packages' envs and your own need no listing: env=PACKAGE:Id, env=./file.py:Class."""

_MOST_NAMES = 24  # of a family of envs, in the overview


class Choice(NamedTuple):
    kind: str
    name: str
    about: str
    presets: Sequence[str] = ()  # the algorithms that have one for this env


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, json=True, config_dir=True)
    kinds = [kind for kind in _KINDS if {kind, f"{kind}s"} & set(flags.words)] or list(_KINDS)
    wanted = [word for word in flags.words if word.removesuffix("s") not in _KINDS]
    composer = Composer([], flags.config_dir)
    choices = [choice for kind in kinds for choice in _KINDS[kind](composer)]
    found = [
        choice
        for choice in choices
        if all(word.lower() in f"{choice.name} {choice.about}".lower() for word in wanted)
    ]
    if flags.json:
        show(json.dumps([choice._asdict() for choice in found]))
    elif found:
        show(_tables(found) if flags.words else _overview(found))
    if not found:
        names = [*(choice.name for choice in choices), *(f"{kind}s" for kind in _KINDS)]
        hint = f" Did you mean {match}?" if (match := nearest(wanted[0], names)) else ""
        show(printable(f"Nothing has {' '.join(wanted)} in its name.{hint}"), sys.stderr)
    return 0


def _algos(composer: Composer) -> Iterator[Choice]:
    for name in composer.options("algo"):
        yield Choice("algo", name, summary(composer.text_of(f"algo/{name}")))


def _presets(composer: Composer) -> Iterator[Choice]:
    for algo in composer.options("algo"):
        for name in (f"{algo}/{env}" for env in composer.options(f"preset/{algo}")):
            yield Choice("preset", name, summary(composer.text_of(f"preset/{name}")))


def _envs(composer: Composer) -> Iterator[Choice]:
    """The YAML files, and then what Gymnasium and ale-py register."""
    registry = importlib.import_module("gymnasium").registry
    importlib.import_module("ale_py")  # registers the Atari ids
    about = {name: summary(composer.text_of(f"env/{name}")) for name in composer.options("env")}
    for name, spec in sorted(registry.items()):
        if family := _family(name, spec.entry_point):
            about.setdefault(name, family)
    algos = composer.options("algo")
    del about["none"]
    for name in about:
        files = [name, "atari"] if names_atari(name) else [name]
        tuned = [a for a in algos if any(composer.has("preset", f"{a}/{x}") for x in files)]
        yield Choice("env", name, about[name], tuned)


def _family(name: str, entry_point: object) -> str | None:
    """None for an id that is only left to say that it has gone, or that needs JAX."""
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else ""
    if module.startswith("ale_py"):
        return "Atari" if names_atari(name) else None
    families = {
        "classic_control": "classic control",
        "toy_text": "toy text",
        "box2d": 'Box2D: pip install ".[box2d]"',
        "mujoco": 'MuJoCo: pip install ".[mujoco]"',
    }
    return families.get(module.removeprefix("gymnasium.envs.").partition(".")[0])


_KINDS = {"algo": _algos, "env": _envs, "preset": _presets}


def _tables(choices: Sequence[Choice]) -> str:
    tables: dict[str, list[list[str]]] = {}
    for kind, name, about, presets in choices:
        rows = tables.setdefault(kind, [[kind, *["presets"] * (kind == "env"), "about"]])
        rows.append([name, *[", ".join(presets) or "-"] * (kind == "env"), about])
    return "\n\n".join(map(aligned, tables.values()))


def _overview(choices: Sequence[Choice]) -> str:
    envs, presets = defaultdict(list), defaultdict(list)
    for kind, name, about, _ in choices:
        if kind == "env":
            envs[about].append(name)
        elif kind == "preset":
            presets[name.partition("/")[0]].append(name.partition("/")[2])
    families = {about.partition(":")[0]: names for about, names in envs.items() if len(names) > 1}
    families["others"] = [names[0] for names in envs.values() if len(names) == 1]
    return "\n\n".join(
        [
            _tables([choice for choice in choices if choice.kind == "algo"]),
            _paragraphs("env", families),
            _paragraphs("preset", presets),
            "For more: rltrain list envs [WORD], rltrain list presets [WORD]",
        ]
    )


def _paragraphs(title: str, groups: dict[str, list[str]]) -> str:
    lines, width = [title], shutil.get_terminal_size().columns
    for group, names in groups.items():
        listed = ", ".join(names)
        if len(names) > _MOST_NAMES:
            listed = f"{', '.join(names[:3])} and {len(names) - 3} more"
        text = printable(f"  {group}: {listed}")
        lines += textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines)
