"""Keeps modules, classes and functions importable by the paths that earlier releases gave them.

Users' programs and stored configs name them by those paths. To move or rename one, add a row.
"""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# From an old path to today's, both without "rltrain.". A path names a module or a name in one.
MOVED = {
    "acting": "training.acting",
    "algorithms.advantages": "algorithms.parts.advantages",
    "algorithms.costs": "algorithms.parts.costs",
    "algorithms.experience": "algorithms.parts.experience",
    "algorithms.exploration": "algorithms.parts.exploration",
    "algorithms.lagrange": "algorithms.parts.lagrange",
    "algorithms.q_critics": "algorithms.parts.q_critics",
    "algorithms.rewards": "algorithms.parts.rewards",
    "builder": "training.builder",
    "builder.evaluation_envs": "training.env_setup.evaluation_envs",
    "builder.require_same_spaces": "training.env_setup.require_same_spaces",
    "cli.check": "cli.commands.check",
    "cli.compare": "cli.commands.compare",
    "cli.composer": "cli.hydra.composer",
    "cli.config_files": "cli.hydra.config_files",
    "cli.evaluate": "cli.commands.evaluate",
    "cli.export": "cli.commands.export",
    "cli.ls": "cli.commands.ls",
    "cli.output.print_failure": "system.failures.print_failure",
    "cli.overrides": "cli.hydra.overrides",
    "cli.plugins": "cli.hydra.plugins",
    "cli.resume": "cli.commands.resume",
    "cli.stored": "cli.hydra.stored",
    "cli.sweep": "cli.hydra.sweeping.sweep",
    "cli.sweeps": "cli.hydra.sweeping",
    "cli.sweeps.checking": "sweeps.checking",
    "cli.sweeps.display": "sweeps.display",
    "cli.sweeps.engines": "sweeps.engines",
    "cli.sweeps.execution": "sweeps.execution",
    "cli.sweeps.folder": "sweeps.folder",
    "cli.sweeps.job": "sweeps.job",
    "cli.sweeps.job.Outcome": "sweeps.job.JobResult",
    "cli.sweeps.pool": "sweeps.pool",
    "cli.sweeps.preload": "sweeps.preload",
    "cli.sweeps.processes": "sweeps.processes",
    "cli.sweeps.processes.STOP_SIGNALS": "system.signals.STOP_SIGNALS",
    "cli.sweeps.resuming": "cli.commands.resume_sweep",
    "cli.sweeps.search": "sweeps.tuning.search",
    "cli.sweeps.shares": "sweeps.shares",
    "cli.sweeps.space": "cli.hydra.sweeping.swept_keys",
    "cli.sweeps.worker": "sweeps.worker",
    "cli.train": "cli.commands.train",
    "collector": "training.collector",
    "compiling": "training.compiling",
    "config.Config": "training.config.Config",
    "config.LogOptions": "training.config.LogOptions",
    "config.RunOptions": "training.config.RunOptions",
    "config.SB3_NAMES": "config.sb3_names.SB3_NAMES",
    "config.is_under": "config.nesting.is_under",
    "config.leaves": "config.nesting.leaves",
    "config.read_config": "training.config.read_config",
    "envs.actions": "spaces.actions",
    "envs.atari": "envs.vector.atari",
    "envs.batched": "envs.vector.batched",
    "envs.describing": "spaces.describing",
    "envs.faults": "envs.checks.faults",
    "envs.history": "envs.wrappers.history",
    "envs.journal": "envs.restore.journal",
    "envs.maker": "envs.single",
    "envs.own_state": "envs.restore.own_state",
    "envs.reset_probe": "envs.checks.reset_probe",
    "envs.serial": "envs.vector.serial",
    "envs.spaces": "spaces.observations",
    "envs.stacking": "envs.wrappers.stacking",
    "envs.tasks": "envs.wrappers.tasks",
    "envs.trials": "envs.checks.trials",
    "envs.vector.CannotRestore": "envs.vector.interface.CannotRestore",
    "envs.vector.Envs": "envs.vector.interface.Envs",
    "envs.vector.NEXT_EPISODE": "envs.vector.interface.NEXT_EPISODE",
    "envs.vector.Outcome": "envs.vector.interface.Outcome",
    "envs.vector.VectorEnv": "envs.vector.interface.VectorEnv",
    "envs.vector.allocate_outcome": "envs.vector.interface.allocate_outcome",
    "envs.vector.episode_seed": "envs.vector.interface.episode_seed",
    "envs.vector.random_actions": "envs.vector.interface.random_actions",
    "envs.worker": "envs.vector.worker",
    "envs.workers": "envs.vector.workers",
    "envs.wrappers.FreshWorld": "envs.wrappers.adapters.FreshWorld",
    "envs.wrappers.OLD_API": "envs.wrappers.adapters.OLD_API",
    "envs.wrappers.StandardStep": "envs.wrappers.adapters.StandardStep",
    "evaluation": "training.evaluation",
    "filming": "training.filming",
    "monitor": "training.monitor",
    "networks.actor_critic.Actor": "networks.actor.Actor",
    "options": "config.options",
    "policy_files": "policy.files",
    "reports.standalone.Layout": "reports.standalone.Port",
    "resuming": "training.resuming",
    "runner": "training.runner",
    "runs.storage": "runtime.storage",
    "runs.video": "envs.video",
    "runtime.compiler": "compile.compiler",
    "runtime.cuda_graph": "compile.cuda_graph",
    "runtime.devices.COMPILE_FROM_STEPS": "training.compiling.COMPILE_FROM_STEPS",
    "runtime.devices.FUSE_FROM_STEPS": "training.compiling.FUSE_FROM_STEPS",
    "runtime.devices.available_cores": "runtime.cores.available_cores",
    "runtime.devices.cores_of_rank": "runtime.cores.cores_of_rank",
    "runtime.devices.set_gpu_arithmetic": "runtime.arithmetic.set_gpu_arithmetic",
    "runtime.devices.wants_compiling": "training.compiling.wants_compiling",
    "runtime.devices.wants_fusing": "training.compiling.wants_fusing",
    "runtime.native": "compile.native",
    "runtime.native.CannotCompile": "compile.compiler.CannotCompile",
    "runtime.native.Waiting": "compile.compiler.Waiting",
    "runtime.recorder": "compile.recorder",
    "runtime.recording": "compile.recording",
    "runtime.scan": "compile.scan",
    "runtime.torch_private": "compile.torch_private",
    "scoreboard": "training.scoreboard",
    "trainer": "training.trainer",
}

_NEW_PATHS = {f"rltrain.{old}": f"rltrain.{new}" for old, new in MOVED.items()}


def keep_old_paths() -> None:
    """Make every old path in `MOVED` importable. Nothing is imported until it is asked for."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _NEW_PATHS and _is_gone(name, path):
            return ModuleSpec(name, _Alias())
        if name in _names_that_left() and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Forwarding(name, str(spec.origin))
            return spec
        return None


class _Alias(Loader):
    """Loads a module that has moved: its old path gives the very same module."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_NEW_PATHS[module.__name__])


class _Forwarding(SourceFileLoader):
    """Loads a module that some names have left, and looks those up where they are today."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_follow, module.__name__)
        super().exec_module(module)


def _is_gone(name: str, path: Sequence[str] | None) -> bool:
    spec = PathFinder.find_spec(name, path)
    return spec is None or spec.origin is None  # a folder with only `__pycache__` has no origin


@functools.cache
def _names_that_left() -> dict[str, dict[str, str]]:
    """For each of today's modules, the new paths of what it no longer holds."""
    left: dict[str, dict[str, str]] = {}
    for old, new in _NEW_PATHS.items():
        module, _, name = old.rpartition(".")
        left.setdefault(_NEW_PATHS.get(module, module), {})[name] = new
    return left


def _follow(module: str, name: str) -> Any:
    if name not in _names_that_left()[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_names_that_left()[module][name])
