"""Decides whether a run is compiled, compiles it, and tells the user what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rltrain.compile.compiler import CannotCompile, Compiler
from rltrain.errors import BadInput
from rltrain.runs.terminal import Terminal
from rltrain.runtime.devices import DeviceOptions
from rltrain.training.build import Built
from rltrain.training.config import Config

COMPILE_FROM_STEPS = 1_000  # a shorter run may be over before its code is built
FUSE_FROM_STEPS = 500_000  # torch.compile is not cached, and costs up to 30 s in every GPU run


def wants_compiling(options: DeviceOptions, steps: int, earlier: Mapping[str, Any]) -> bool:
    if options.compile != "auto":
        return options.compile
    return earlier.get("compile", steps >= COMPILE_FROM_STEPS)


def wants_fusing(options: DeviceOptions, steps: int, earlier: Mapping[str, Any]) -> bool:
    """Whether CUDA graphs are captured over `torch.compile`, which rounds differently."""
    if earlier:  # a run that has not recorded the choice went by its steps alone
        return earlier.get("fuse", steps >= FUSE_FROM_STEPS)
    return options.compile is True or steps >= FUSE_FROM_STEPS


@dataclass(frozen=True)
class Compiled:
    """What came of compiling a run."""

    resolved: dict[str, Any]  # for run.json
    inexact: str | None  # why a resumed run rounds differently from here on, if it does


def compile_run(
    built: Built, config: Config, earlier: Mapping[str, Any], terminal: Terminal, keep: bool = True
) -> Compiled:
    """Compile the run if it should be. `earlier` is what it had resolved before a resume.

    With `keep`, it keeps those choices.
    """
    if not keep:
        built.compiler.forget_fallbacks()
    _compile(built.compiler, config, earlier if keep else {}, terminal)
    resolved = {
        "compile": built.compiler.compiled_any(),
        "fuse": built.compiler.fused,
        "native_checks": built.compiler.checks,
    }
    inexact = None
    if _ran_on_aot_inductor(earlier):
        inexact = "it started on an earlier release's compiler, which rounded differently"
        terminal.notify(f"The run goes on, but not bit for bit: {inexact}.")
    return Compiled(resolved, inexact)


def _compile(
    compiler: Compiler, config: Config, earlier: Mapping[str, Any], terminal: Terminal
) -> None:
    options, steps = config.run.device, config.run.steps
    if not wants_compiling(options, steps, earlier):
        if wants_compiling(options, steps, {}):
            terminal.notify(
                "The run trained eagerly, and still does. device.compile=true is faster."
            )
        return

    def notify(reason: object) -> None:
        terminal.notify(f"Training eagerly, which is slower: {reason}.")

    try:
        fuse = wants_fusing(options, steps, earlier)
        compiler.compile(fuse, terminal.building, earlier.get("native_checks"), notify)
    except CannotCompile as error:
        # A run that has fallen back has to be able to go on.
        if options.compile is True and not earlier:
            raise BadInput(
                f"device.compile=true, but {error}. device.compile=false trains eagerly."
            ) from None
        notify(error)
    if compiler.not_fused:
        terminal.notify(f"Training on slower GPU kernels, because {compiler.not_fused}")


def _ran_on_aot_inductor(earlier: Mapping[str, Any]) -> bool:
    """Runs of that compiler recorded no checks."""
    on_the_cpu = any(earlier.get(key, "").startswith("cpu") for key in ("training", "inference"))
    return bool(earlier.get("compile")) and on_the_cpu and "native_checks" not in earlier
