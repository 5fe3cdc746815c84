"""`env.schedule`: attributes of the env that follow the run's progress, as in a curriculum."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from rltrain.config.options import described
from rltrain.envs.layers import layers_of
from rltrain.errors import BadInput, suggest
from rltrain.maths.schedules import Schedule, value_at


class Ramp(Schedule):
    """A schedule that may go below zero, as gravity does."""

    start: float
    end: float


Setting = Annotated[
    int | float | Ramp, described("a number, or a schedule such as {start: 1, end: 5}")
]


class ScheduledAttributes:
    """Sets the scheduled attributes of one env, which may be a vector env."""

    def __init__(self, env: Any, schedule: Mapping[str, Setting]) -> None:
        self._setters = [(_setter(env, name), value) for name, value in schedule.items()]

    def set(self, progress: float) -> None:
        """Give each its value for when `progress`, a share of the run, is done."""
        for setter, value in self._setters:
            setter(value_at(value, progress))


def _setter(env: Any, name: str) -> Callable[[Any], None]:
    """The attribute belongs to the innermost layer that has it, since a wrapper may relay it."""
    layers = list(layers_of(env))
    for layer in reversed(layers):
        if hasattr(layer, name) and not callable(getattr(layer, name)):
            declared = getattr(type(layer), name, None)
            if isinstance(declared, property) and declared.fset is None:
                raise BadInput(f"env.schedule.{name} is a read-only property. Give it a setter.")
            return partial(setattr, layer, name)
    inner = layers[-1]
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", name)):  # Gymnasium's vector
        return partial(inner.set_attr, name)
    if hasattr(inner, "env_method") and inner.has_attr(name):  # Stable-Baselines3's
        return partial(inner.env_method, "set_wrapper_attr", name)
    numbers = {
        key
        for layer in layers
        for key, value in (vars(type(layer)) | getattr(layer, "__dict__", {})).items()
        if isinstance(value, int | float) and not key.startswith("_")
    }
    raise BadInput(
        f"env.schedule.{name}: the env has no attribute {name}. Set it in __init__, and read it "
        f"in reset() or step(). {suggest(name, numbers) if numbers else ''}"
    )
