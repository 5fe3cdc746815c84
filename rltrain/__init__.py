"""A fast reinforcement-learning trainer for the shell."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rltrain.policy import load

__version__ = "0.1.0"
__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # Deferred so that `import rltrain` and `rltrain --help` do not wait for torch.
    if name == "load":
        from rltrain.policy import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
