"""Typed, validated sections of the config. Defaults live in `configs/`, not here."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator

from rltrain.errors import BadInput, suggest


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def described(expected: str) -> WrapValidator:
    """Report a failed union as one plain sentence instead of an error for each member."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {expected}") from None

    return WrapValidator(validate)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def seconds(duration: str) -> float:
    """Read a duration such as `90s` or `3h50m`."""
    units = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
    part = r"(\d+(?:\.\d+)?)([dhms])"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise ValueError("should be a duration such as 90s or 3h50m")
    return sum(float(number) * units[unit] for number, unit in re.findall(part, duration))


def _duration(value: Any) -> Any:
    if seconds(str(value)) <= 0:
        raise ValueError("should be longer than zero")
    return value


Natural = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Switch = Annotated[bool | Literal["auto"], described("auto, true or false")]
Duration = Annotated[str, BeforeValidator(_duration)]

OptionsT = TypeVar("OptionsT", bound=Options)


def parse(
    model: type[OptionsT],
    values: Mapping[str, Any],
    section: str = "",
    other_keys: Sequence[str] = (),
    if_missing: str = "",
) -> OptionsT:
    """Validate `values`, or raise `BadInput` with a line for each key that is wrong.

    `other_keys` are those of other sections, to suggest for a key in the wrong place.
    `if_missing` says what to do about keys that lack a value.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        prefix = f"{section}." if section else ""
        known = [*keys_of(model, prefix), *other_keys]
        lines = [_explain(problem, prefix, known) for problem in error.errors()]
        if if_missing and any(problem["type"] == "missing" for problem in error.errors()):
            lines.append(if_missing)
        raise BadInput("\n".join(lines)) from None


def keys_of(model: type[Options], prefix: str = "") -> list[str]:
    """Every dotted key of `model`."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + (field.alias or name))
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and not get_args(kind) and issubclass(kind, Options):
                keys += keys_of(kind, f"{prefix}{name}.")
    return keys


def _explain(problem: Mapping[str, Any], prefix: str, known: list[str]) -> str:
    key = prefix + ".".join(map(str, problem["loc"]))
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:  # name the whole key that the user typed
            name, value = next(iter(value.items()))
            key += f".{name}"
        return f"Unknown key {key}. {_suggest_key(key, known)}"
    if problem["type"] == "missing":
        return f"{key} needs a value."
    reason = {
        "int_type": "should be a whole number",
        "list_type": "should be a list, in brackets",
        "model_type": "should be a mapping of keys",
    }.get(problem["type"], re.sub("^(Input|Value error,) ", "", problem["msg"]))
    is_quoted_number = isinstance(value, str) and re.fullmatch(r"[-+\d._e]+", value)
    if is_quoted_number and problem["type"] in ("int_type", "float_type"):
        reason += ", without quotes"
    return f"{key}={'null' if value is None else value} {reason}."


def _suggest_key(key: str, known: list[str]) -> str:
    parent, _, name = key.rpartition(".")
    if misplaced := [other for other in known if other.rpartition(".")[2] == name]:
        return suggest(key, misplaced) if len(misplaced) > 1 else f"Did you mean {misplaced[0]}?"
    siblings = [other for other in known if other.rpartition(".")[0] == parent]
    if not parent or not siblings:
        return suggest(key, siblings or known)
    # Compare last words only: a shared prefix would make every sibling look near.
    sentence = suggest(name, [other.rpartition(".")[2] for other in siblings])
    return sentence.replace("mean ", f"mean {parent}.")


@dataclass(frozen=True)
class Needs:
    """Marks a field, as in `Annotated[int, Needs("video")]`, that another key switches on."""

    key: str  # in the same section
    value: str | None = None  # what that key has to be; by default anything but null or false

    def reason(self, section: Options, path: str, actions: Any) -> str | None:
        """Why the field has no effect, if it has none. `path` is the section's, as in `algo.`."""
        now = getattr(section, self.key)
        if self.value:
            return None if now == self.value else f"{path}{self.key} is not {self.value}"
        if now is None or now is False:
            return f"{path}{self.key} is {'not set' if now is None else 'false'}"
        return None


@dataclass(frozen=True)
class Unused:
    """Marks a field that has no effect for any other reason: always, or where both tests hold."""

    because: str  # `{key}` stands for that key's value in the field's section
    when: Callable[[Any], object] = lambda section: True
    for_actions: Callable[[Any], object] = lambda actions: True
    only: tuple[str, ...] = ()  # these keys below the field, instead of all of it

    def reason(self, section: Options, path: str, actions: Any) -> str | None:
        """As `Needs.reason`."""
        holds = self.when(section) and self.for_actions(actions)
        return self.because.format_map(vars(section)) if holds else None


def find_unused(section: Options, actions: Any, path: str = "") -> dict[str, str]:
    """The dotted keys below `section` that have no effect with these actions, each with why."""
    found: dict[str, str] = {}
    for name, field in type(section).model_fields.items():
        for mark in field.metadata:
            if isinstance(mark, Needs | Unused) and (why := mark.reason(section, path, actions)):
                keys = [f"{name}.{key}" for key in getattr(mark, "only", ())] or [name]
                found |= dict.fromkeys(keys, why)
        if name not in found and isinstance(inner := getattr(section, name), Options):
            below = find_unused(inner, actions, f"{path}{name}.")
            found = {f"{name}.{key}": why for key, why in below.items()} | found
    return found
