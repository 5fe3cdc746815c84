"""A fast reinforcement-learning trainer for the shell."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rltrain.cli.api import RunResult, train
    from rltrain.policy import load

__version__ = "0.2.0"
__all__ = ["RunResult", "load", "train"]

_HOMES = {"RunResult": "rltrain.cli.api", "load": "rltrain.policy", "train": "rltrain.cli.api"}


def __getattr__(name: str) -> Any:
    # Deferred so that `import rltrain` and `rltrain --help` do not wait for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
