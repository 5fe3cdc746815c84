"""Lets a package offer names that need torch, without making every importer wait for torch."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def exporting(package: str, *modules: str) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, which finds each name of its `__all__` in its `modules`."""

    def find(name: str) -> Any:
        for module in modules if name in sys.modules[package].__all__ else ():
            if name in (found := vars(importlib.import_module(f"{package}.{module}"))):
                return found[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
