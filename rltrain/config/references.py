"""References to environment variables, which a config stores in the place of their values.

An argument that holds `${oc.env:NAME}` stays in OmegaConf's syntax until its env, wrapper or
tracker is made. All other text in a config is plain, and is escaped only for Hydra and for files.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rltrain.config.nesting import mapped
from rltrain.config.secrets import HIDDEN, fingerprint, is_secret, remember_secrets
from rltrain.errors import BadInput
from rltrain.system.failures import remember

_ARGUMENT = re.compile(
    r"((eval\.)?env\.((tasks\.\d+\.)?kwargs|wrappers\.\d+)|log\.to\.\d+|hydra\.job\.env_set)\."
)
# A policy file has to rebuild these without our variables, so only their secrets are left out.
_OF_A_MODULE = re.compile(r"network\.(encoders|actor_body|critic_body)\.")
_VARIABLE = re.compile(r"\$\{oc\.env:(\w+)")


def keeps_references(key: str) -> bool:
    """Whether the value of this dotted key is stored unresolved."""
    is_kept = _ARGUMENT.match(key) or (_OF_A_MODULE.match(key) and is_secret(key))
    return bool(is_kept) and not key.endswith("._target_")


def is_reference(key: str, value: Any) -> bool:
    """Whether the value is in OmegaConf's syntax. With a backslash, that is the literal text."""
    return isinstance(value, str) and "${oc.env:" in value and keeps_references(key)


def resolved(arguments: Any, key: str) -> Any:
    """The `arguments` of the config's `key`, as their env, wrapper, tracker or module gets them."""

    def resolve(key: str, value: Any) -> Any:
        if value == HIDDEN:
            raise BadInput(
                f"{key} is a secret, which a policy file does not hold. Name the run's folder "
                "instead, or give that key a value."
            )
        if not is_reference(key, value):
            return value
        from omegaconf import OmegaConf, errors  # few runs need it, and a worker starts sooner

        for name in _VARIABLE.findall(value):
            remember(os.environ.get(name, ""), f"${{oc.env:{name}}}")
        try:
            return OmegaConf.to_object(OmegaConf.create([value]))[0]  # type: ignore[index]
        except errors.OmegaConfBaseException as error:
            unset = re.search(r"variable '(.*?)' not found", str(error))
            why = f"Set the environment variable {unset[1]}." if unset else "It cannot be read."
            raise BadInput(f"{key} is {value}. {why}") from None

    remember_secrets(arguments, key)
    return mapped(arguments, resolve, key)


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    """A fingerprint of each variable that the envs read. One that only gives a secret has none."""
    names: list[str] = []

    def note(key: str, value: Any) -> None:
        if is_reference(key, value) and not is_secret(key):
            names.extend(_VARIABLE.findall(value))

    mapped({section: config[section] for section in ("env", "eval")}, note)
    return {name: fingerprint(os.environ.get(name)) for name in names}


def mean_the_same(key: str, one: Any, other: Any) -> bool:
    """Whether the two are equal once resolved, as a value and the reference that replaced it."""
    with suppress(BadInput):
        return bool(resolved(one, key) == resolved(other, key))
    return False


def escaped(text: str) -> str:
    """So that Hydra finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def unescaped(text: str) -> str:
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def literal(values: Any) -> Any:
    """A config or a text for Hydra or a file: it has no interpolation but its references."""

    def escape(key: str, value: Any) -> Any:
        return escaped(value) if isinstance(value, str) and not is_reference(key, value) else value

    return mapped(values, escape)


def from_literal(values: Mapping[str, Any], file: object) -> dict[str, Any]:
    """Undo `literal`, for the `values` of a stored config's `file`."""

    def unescape(key: str, value: Any) -> Any:
        if not isinstance(value, str) or is_reference(key, value):
            return value
        if re.search(r"(?<!\\)(\\\\)*\$\{", value):
            raise BadInput(f"{file} holds {value}. Write the value itself.")
        return unescaped(value)

    return mapped(values, unescape)
