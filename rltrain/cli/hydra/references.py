"""Resolves a composed config, but for the references to variables that are to be stored."""

import re
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.overrides import in_quotes
from rltrain.config.nesting import mapped
from rltrain.config.references import escaped, keeps_references, resolved
from rltrain.errors import BadInput

_DOLLAR = "\0"  # stands for the `$` of a reference, while all around it is resolved
_BARE = re.compile(r"(?i)(?!(null|true|false|inf|nan)$)[a-z_]\w*|\0\{.*\}")  # needs no quotes


def plain_values(config: DictConfig, key: str = "") -> dict[str, Any]:
    """The values of a config, or of its section `key`.

    Any `${seed}` in an argument is resolved, also beside or inside an `${oc.env:NAME}`.
    """
    section = OmegaConf.select(config, key)
    values: Any = OmegaConf.to_container(section, resolve=True, throw_on_missing=True)
    if "oc.env" not in repr(written := OmegaConf.to_container(section)):
        return values
    _refuse_whole_sections(key, written, values)
    OmegaConf.register_new_resolver("rltrain.keep", _kept, replace=True)
    marked = OmegaConf.create(mapped(OmegaConf.to_container(config), _keeping))
    kept = OmegaConf.to_container(OmegaConf.select(marked, key), resolve=True)
    return _with_references(key, values, kept)


def _refuse_whole_sections(key: str, written: Any, values: Any) -> None:
    """Only an argument can be stored as a reference, and not the mapping or list that holds it."""
    leaves: dict[str, Any] = {}
    mapped(values, leaves.__setitem__, key)

    def check(key: str, value: Any) -> None:
        if "oc.env" in str(value) and not keeps_references(key):
            for own in filter(keeps_references, leaves):
                if own.startswith(f"{key}."):
                    raise BadInput(
                        f"All of {key} comes from a variable, whose value the run would have to "
                        f"store. Give each argument its own: '{own}=${{oc.env:NAME}}'."
                    )

    mapped(written, check, key)


def _keeping(key: str, value: Any) -> Any:
    if not (isinstance(value, str) and keeps_references(key)):
        return value
    unescaped = r"(?<!\\)((?:\\\\)*)\$\{\s*(oc\.env|oc\.decode)\s*:"
    return re.sub(unescaped, r"\1${rltrain.keep:\2,", value)


def _kept(resolver: str, *arguments: Any) -> str:
    def spelled(value: Any) -> str:
        if value is None:
            return "null"
        text = str(value)
        return text if _BARE.fullmatch(text) else in_quotes(text)

    return f"{_DOLLAR}{{{resolver}:{','.join(map(spelled, arguments))}}}"


def _with_references(key: str, value: Any, marked: Any) -> Any:
    """The resolved `value`, with each argument that reads a variable taken from `marked`."""
    if isinstance(marked, dict | list) and type(value) is type(marked):
        for name in list(marked) if isinstance(marked, dict) else range(len(marked)):
            value[name] = _with_references(f"{key}.{name}".lstrip("."), value[name], marked[name])
    elif keeps_references(key) and re.search(rf"[${_DOLLAR}]\{{oc\.env:", str(marked)):
        reference = re.sub(rf"(\\*){_DOLLAR}", r"\1\1$", escaped(str(marked)))
        if repr(resolved(reference, key)) != repr(value):
            raise BadInput(
                f"{key} passes a variable through a resolver, so it cannot be stored as a "
                "reference. Use ${oc.env:NAME} as it is, in a text or in oc.decode."
            )
        return reference
    return value
