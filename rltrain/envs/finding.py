"""From an env's id to the code that makes it."""

import ast
import hashlib
import importlib
import importlib.util
import re
import site
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from rltrain.envs import simulators
from rltrain.envs.spec import env_file, env_name
from rltrain.errors import BadInput, nearest, suggest

_IN_PROCESS = "in-process:"  # starts the id of a callable that has no name to import it by
_env_folders: list[Path] = []  # the latest is last
_lent: ContextVar[tuple[str, Callable[..., Any]] | None] = ContextVar("lent env", default=None)
_digests: dict[Path, str] = {}  # of each file that was imported here, as it was then
_packages: set[str] = set()  # found by their path, so their names mean nothing elsewhere


def import_module(name: str) -> ModuleType:
    """Import a module that the user named, also from the working directory."""
    if str(Path.cwd()) not in sys.path:  # as under `python -m rltrain`
        sys.path.append(str(Path.cwd()))
    if not all(word.isidentifier() for word in name.split(".")):
        raise BadInput(f"{name} is not a module's name. For a file, write ./file.py:Name.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module
        raise BadInput(f"There is no module {name}. Install it, or check its spelling.") from None


def is_in_process_only(env_id: str) -> bool:
    """Whether the id stands for a Python callable that no other process can find."""
    return env_id.startswith(_IN_PROCESS)


@contextmanager
def lending(make: Callable[..., Any]) -> Iterator[str]:
    """An id by which this thread finds `make`, and any process too if it can be imported."""
    env_id = importable_id(make)
    if env_id is None:
        name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
        env_id = _IN_PROCESS + re.sub(r"\W", "", name)
    with lending_as(env_id, make):
        yield env_id


@contextmanager
def lending_as(env_id: str, make: Callable[..., Any]) -> Iterator[None]:
    """Let this thread find `make` by `env_id`."""
    token = _lent.set((env_id, make))
    try:
        yield
    finally:
        _lent.reset(token)


def find_env(env_id: str) -> str | Callable[..., Any]:
    """A registered id, or the user's class or factory."""
    if (lent := _lent.get()) and lent[0] == env_id:
        return lent[1]
    if is_in_process_only(env_id):
        raise BadInput(
            f"The env was a Python callable ({env_name(env_id)}) that cannot be imported by name. "
            'To train on, pass it again: rltrain.train(..., "resume=auto", env=...). '
            "To evaluate, name an equal env with env=./file.py:Name."
        )
    if simulators.family_of(env_id):
        return simulators.factory_of(env_id)
    source, _, name = env_id.rpartition(":")
    if env_id.endswith(".py"):
        raise BadInput(f"Name the class or factory in the file too: env={env_id}:MyEnv")
    if not source:
        if name not in gym.registry:
            importlib.import_module("ale_py")  # registers the Atari ids
        if name in gym.registry:
            return name
        for package in filter(importlib.util.find_spec, ("pettingzoo", "mpe2")):
            importlib.import_module(package)  # they register theirs
        if game := _registered_game(name):
            return game
        raise BadInput(_unknown_id(name))
    file = env_file(env_id)
    module = import_file(file) if file else import_module(source)
    if callable(getattr(module, name, None)):
        return getattr(module, name)
    if name in gym.registry:
        return name
    if game := _registered_game(name):
        return game
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    near_id = nearest(name, gym.registry)
    hint = suggest(name, [*own, near_id] if near_id else own)
    raise BadInput(f"{source} has no class, factory or registered env named {name}. {hint}")


def _registered_game(name: str) -> Callable[..., Any] | None:
    """The maker of an id in one of PettingZoo's registries, if that has been imported."""
    zoo: Any = sys.modules.get("pettingzoo")
    kinds = [kind for kind in ("parallel", "aec") if name in getattr(zoo, f"{kind}_registry", ())]
    return (lambda **kwargs: zoo.make(kinds[0], name, **kwargs)) if kinds else None


def importable_id(make: Callable[..., Any]) -> str | None:
    """The name by which another process can import this class or function, if it has one."""
    name, module_name = getattr(make, "__name__", ""), getattr(make, "__module__", None) or ""
    module = sys.modules.get(module_name)
    file = Path(getattr(module, "__file__", None) or "")
    # Importing the main script would run it again.
    if module_name == "__main__" or getattr(module, name, None) is not make or not file.is_file():
        return None
    in_package = "." in module_name or hasattr(module, "__path__")
    in_package &= module_name.partition(".")[0] not in _packages
    installed = any(map(file.is_relative_to, site.getsitepackages()))
    by_path = file.suffix == ".py" and not (in_package or installed)
    return f"{file.resolve() if by_path else module_name}:{name}"


def _unknown_id(name: str) -> str:
    versions = [known for known in gym.registry if known.lower().startswith(f"{name.lower()}-v")]
    match = versions[-1] if versions else nearest(name, gym.registry)
    hint = f"Did you mean {match}? " if match else ""
    return (
        f"Unknown env {name}. {hint}If a package registers it, write env=PACKAGE:{name}. "
        "For your own, write env=./file.py:Class."
    )


def import_file(file: Path) -> ModuleType:
    """Import a file by its path. It may import its neighbours, by name or relatively."""
    if not file.is_file():
        raise BadInput(f"The env file {file} does not exist. Check the path.")
    # By its contents too, since a notebook trains again after an edit.
    source = file.read_bytes()
    name = f"_rltrain_env_{hashlib.sha256(bytes(file) + source).hexdigest()[:12]}"
    _use_neighbours_in(file.parent)
    if name not in sys.modules:
        imports = (x for x in ast.walk(ast.parse(source, file)) if isinstance(x, ast.ImportFrom))
        if depth := max((node.level for node in imports), default=0):
            return _import_in_package(file, depth, digest=name)
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        _run_as(name, spec)
    return sys.modules[name]


def _use_neighbours_in(folder: Path) -> None:
    """Let an env file import from its own folder, and not from that of a sweep's earlier env."""
    others = {str(other) for other in _env_folders if other != folder}
    has_moved = _env_folders[-1:] != [folder]
    _env_folders[:] = [*map(Path, others), folder]
    sys.path[:] = [entry for entry in sys.path if entry not in others]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    prefixes = tuple(others)
    for name, module in list(sys.modules.items()) if others and has_moved else ():
        top, file = name.partition(".")[0], str(vars(module).get("__file__")) if module else ""
        theirs = file.startswith(prefixes) and any(
            file.startswith(str(Path(other, top))) for other in others
        )
        if theirs and ((folder / top).is_dir() or (folder / f"{top}.py").is_file()):
            del sys.modules[name]


def _import_in_package(file: Path, depth: int, digest: str) -> ModuleType:
    """Import `file`, whose relative imports go up `depth` folders. A new `digest` reloads it."""
    root = file.parents[min(depth, len(file.parents)) - 1]
    while (root.parent / "__init__.py").is_file() and root.parent != root:
        root = root.parent
    if str(root.parent) not in sys.path:  # for its absolute imports of the same package
        sys.path.append(str(root.parent))
    importlib.invalidate_caches()
    private_name = f"_rltrain_package_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    package = root.name if _is_found_at(root) else private_name
    if _digests.setdefault(file, digest) != digest:  # a notebook trains again after an edit
        _digests[file] = digest
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
    if package not in sys.modules and package != root.name:
        spec = ModuleSpec(package, None, is_package=True)
        if (root / "__init__.py").is_file():
            spec = importlib.util.spec_from_file_location(package, root / "__init__.py") or spec
        spec.submodule_search_locations = [str(root)]
        _run_as(package, spec)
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


def _run_as(name: str, spec: ModuleSpec) -> None:
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
