"""How a policy file names a model's class, and how the model is built again from that."""

import sys
from typing import Any

from rltrain.config.options import Options
from rltrain.envs.finding import importable_id
from rltrain.envs.user_code import find_target
from rltrain.errors import BadInput
from rltrain.networks.actor import Architecture
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.model import Model
from rltrain.networks.residual import ResidualActorQ

# A file may name these without being trusted. The names are part of the format.
_OWN_MODELS = {
    "actor": Model,
    "actor_critic": ActorCritic,
    "actor_q": ActorQ,
    "residual_actor_q": ResidualActorQ,
}


class Description(Options):
    """A model as plain data. With its architecture, this is enough to build it."""

    kind: str  # one of rltrain's own, or a user's `package.module:Name` or `/file.py:Name`
    arguments: dict[str, Any]

    def user_code(self) -> list[str]:
        """What building the model imports."""
        return [] if self.kind in _OWN_MODELS else [self.kind]


def describe(model: Model) -> Description:
    """Raises `BadInput` for a model that could not be loaded again."""
    kind, arguments = type(model), model.arguments()
    for name, value in arguments.items():
        if not _is_plain(value):
            raise BadInput(
                f"{kind.__name__} got a {type(value).__name__} as its {name}, which a policy file "
                "cannot hold. Pass numbers, text, lists or dicts, and build the rest in the "
                "constructor of your own subclass."
            )
    return Description(kind=_name_of(kind), arguments=arguments)


def rebuild(description: Description, architecture: Architecture) -> Model:
    """A new model as described. This imports any user code."""
    kind = _OWN_MODELS.get(description.kind) or find_target({"_target_": description.kind})
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise BadInput(f"The policy was trained as {description.kind}, which is no longer a Model.")
    try:
        return kind(architecture, **description.arguments)
    except TypeError as error:
        raise BadInput(
            f"Cannot build {description.kind} as it was trained: {error}. Has its code changed?"
        ) from error


def _name_of(kind: type[Model]) -> str:
    for name, own in _OWN_MODELS.items():
        if kind is own:
            return name
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        raise BadInput(
            f"Loading a policy could not find its model, {kind.__qualname__}. "
            "Define the class at the top level of a module."
        )
    return importable_id(kind) or f"{kind.__module__}:{kind.__name__}"


def _is_plain(value: Any) -> bool:
    """By exact types: a subclass, such as NumPy's float64, would need pickle."""
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
