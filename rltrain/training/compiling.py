"""Decides whether a run is compiled, compiles it, and tells the user what came of it."""

from collections.abc import Mapping
from typing import Any

from rltrain.compile.compiler import CannotCompile, Compiler
from rltrain.errors import BadInput
from rltrain.runs.terminal import Terminal
from rltrain.training.config import Config

COMPILE_FROM_STEPS = 1_000  # a shorter run may be over before its code is built
FUSE_FROM_STEPS = 500_000  # torch.compile is not cached, and costs up to 30 s in every GPU run


def wants_compiling(setting: bool | str, steps: int, earlier: Mapping[str, Any]) -> bool:
    """What `device.compile` becomes."""
    return (
        earlier.get("compile", steps >= COMPILE_FROM_STEPS) if setting == "auto" else bool(setting)
    )


def compile_run(
    compiler: Compiler, config: Config, earlier: Mapping[str, Any], terminal: Terminal
) -> dict[str, Any]:
    """Compile the run if it should be. Returns its choices, which a resume passes as `earlier`."""
    setting, steps = config.run.device.compile, config.run.steps

    def notify(reason: object) -> None:
        terminal.notify(f"Training eagerly, which is slower: {reason}.")

    if not earlier:
        compiler.forget_fallbacks()
    if wants_compiling(setting, steps, earlier):
        # CUDA graphs over `torch.compile` round differently, so a resume keeps this choice too.
        is_forced = setting is True and not earlier
        fuse = earlier.get("fuse", is_forced or steps >= FUSE_FROM_STEPS)
        try:
            compiler.compile(fuse, terminal.building, earlier.get("native_checks"), notify)
        except CannotCompile as error:
            if is_forced:  # a run that has fallen back has to be able to go on
                raise BadInput(
                    f"device.compile=true, but {error}. device.compile=false trains eagerly."
                ) from None
            notify(error)
        if compiler.not_fused:
            terminal.notify(f"Training on slower GPU kernels, because {compiler.not_fused}")
    elif wants_compiling(setting, steps, {}):
        terminal.notify("The run trained eagerly, and still does. device.compile=true is faster.")
    return {
        "compile": compiler.compiled_any(),
        "fuse": compiler.fused,
        "native_checks": compiler.checks,
    }
