"""Decides whether a run is compiled, compiles it, and tells the user what came of it."""

from collections.abc import Mapping
from typing import Any

from rltrain.compile.native import CannotCompile
from rltrain.errors import BadInput
from rltrain.runs.terminal import Terminal
from rltrain.runtime.devices import DeviceOptions
from rltrain.training.builder import Built
from rltrain.training.config import Config

COMPILE_FROM_STEPS = 10_000  # a shorter run is a trial, which should start at once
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


def compile_run(
    built: Built, config: Config, earlier: Mapping[str, Any], terminal: Terminal
) -> bool:
    options, steps = config.run.device, config.run.steps
    if not wants_compiling(options, steps, earlier):
        if wants_compiling(options, steps, {}):
            terminal.notify(
                "The run trained eagerly, and still does. device.compile=true is faster."
            )
        return False
    try:
        built.compiler.compile(wants_fusing(options, steps, earlier), terminal.building)
    except CannotCompile as error:
        if options.compile is True:
            raise BadInput(
                f"device.compile=true, but {error}. device.compile=false trains eagerly."
            ) from None
        terminal.notify(f"Training eagerly, which is slower: {error}.")
    if built.compiler.not_fused:
        terminal.notify(f"Training on slower GPU kernels, because {built.compiler.not_fused}")
    return built.compiler.compiled_any()
