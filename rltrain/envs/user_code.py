"""Classes and functions that a config names with `_target_`: wrappers and network modules."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rltrain.envs.finding import import_file, import_module
from rltrain.envs.spec import Call, env_file
from rltrain.errors import BadInput, RunFailure, suggest


def find_target(call: Call) -> Callable[..., Any]:
    """`_target_` is `package.module.Name`, `package.module:Name` or `./file.py:Name`."""
    target = call["_target_"]
    source, _, name = target.rpartition(":" if ":" in target else ".")
    try:
        file = env_file(target)
        module = import_file(file) if file else import_module(source)
    except BadInput:
        raise
    except Exception as error:
        raise RunFailure(f"{source} raised an error while it was being imported.") from error
    if not callable(found := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise BadInput(f"{source} has no class or function named {name}. {suggest(name, known)}")
    return found


def takes(call: Call, parameter: str) -> bool:
    return parameter in inspect.signature(find_target(call)).parameters


def invoke(call: Call, *args: Any, **offered: Any) -> Any:
    """Call the target with its own keys, and with those of `offered` that it names."""
    target, found = call["_target_"], find_target(call)
    kwargs = {key: value for key, value in offered.items() if takes(call, key)}
    kwargs |= {key: value for key, value in call.items() if key != "_target_"}
    try:
        inspect.signature(found).bind(*args, **kwargs)
    except TypeError as error:
        raise BadInput(
            f"Cannot call {target}: {error}. Its arguments are the keys beside _target_."
        ) from None
    try:
        return call_with_lists(found, *args, **kwargs)
    except Exception as error:
        raise RunFailure(f"{target} raised an error while it was being made.") from error


def call_with_lists(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call it with the declared types. One that declares none, and refuses a list, gets tuples."""
    kwargs = as_declared(function, kwargs)
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, AssertionError):
        if any(isinstance(value, list) for value in kwargs.values()):
            with suppress(Exception):  # the first error is about what the user wrote
                return function(*args, **_with_tuples(kwargs))
        raise


def as_declared(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs`, with each list as the type that its parameter's annotation or default has."""
    parameters = inspect.signature(function).parameters
    lists = [key for key in kwargs if key in parameters and isinstance(kwargs[key], list)]
    return {**kwargs, **{key: _as_wanted(kwargs[key], parameters[key]) for key in lists}}


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _as_wanted(value: list[Any], parameter: inspect.Parameter) -> Any:
    # As text, since an annotation may name what is only imported for a type checker.
    names = set(re.findall(r"\w+", f"{parameter.annotation} {type(parameter.default)}".lower()))
    if names & {"list", "sequence", "iterable", "collection"}:
        return value
    if "tuple" in names:
        return _with_tuples(value)
    return np.array(value) if "ndarray" in names else value
