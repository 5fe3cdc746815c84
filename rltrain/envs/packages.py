"""Imports a file that has relative imports, together with the package that it lies in."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_digests: dict[Path, str] = {}  # of each file that was imported here, as it was then
_packages: set[str] = set()


def relative_depth(source: bytes, file: Path) -> int:
    """The most leading dots that any import in the source has."""
    nodes = ast.walk(ast.parse(source, file))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def was_found_by_path(module_name: str) -> bool:
    """Whether the module's package was imported here, so that its name means nothing elsewhere."""
    return module_name.partition(".")[0] in _packages


def import_in_package(file: Path, depth: int, digest: str) -> ModuleType:
    """Import `file`, whose relative imports go up `depth` folders. A new `digest` reloads it."""
    root = file.parents[min(depth, len(file.parents)) - 1]
    while (root.parent / "__init__.py").is_file() and root.parent != root:
        root = root.parent
    if str(root.parent) not in sys.path:  # for its absolute imports of the same package
        sys.path.append(str(root.parent))
    importlib.invalidate_caches()
    package = root.name if _is_found_at(root) else _private_name(root)
    if _digests.setdefault(file, digest) != digest:  # a notebook trains again after an edit
        _digests[file] = digest
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
    if package not in sys.modules and package != root.name:
        _make_package(package, root)
    _packages.add(package)
    return importlib.import_module(
        ".".join([package, *file.relative_to(root).with_suffix("").parts])
    )


def _is_found_at(root: Path) -> bool:
    """Whether importing the folder's name gives this folder, and no other package."""
    try:
        spec = importlib.util.find_spec(root.name) if root.name.isidentifier() else None
    except ValueError:  # a module of that name that has no spec
        return False
    return spec is not None and list(spec.submodule_search_locations or ()) == [str(root)]


def _private_name(root: Path) -> str:
    return f"_rltrain_package_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"


def _make_package(name: str, root: Path) -> None:
    spec = ModuleSpec(name, None, is_package=True)
    if (root / "__init__.py").is_file():
        spec = importlib.util.spec_from_file_location(name, root / "__init__.py") or spec
    spec.submodule_search_locations = [str(root)]
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
