"""Plays made-up episodes with an exported model and with `policy.act`. It needs no env."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rltrain.errors import RunFailure
from rltrain.policy.trained import Policy
from rltrain.reports.standalone import Standalone
from rltrain.spaces.observations import TASK, Part

Inputs = dict[str, np.ndarray]
Runtime = Callable[[Inputs], list[np.ndarray]]  # runs the exported file

_BATCHES, _STEPS, _TOLERANCE = (1, 2, 13), 8, 1e-3


def check_against(policy: Policy, model: Standalone, runtime: Runtime) -> None:
    """Raise `RunFailure` unless `runtime` takes the same actions as `policy`."""
    generator, differing = np.random.default_rng(1), 0
    for rows in _BATCHES:
        steps = [random_inputs(policy, model, generator, rows) for _ in range(_STEPS)]
        outputs: list[Inputs] = []
        for inputs in steps:
            memory = {"memory": outputs[-1]["next_memory"]} if outputs and model.memory_size else {}
            outputs.append(dict(zip(model.outputs, runtime(inputs | memory), strict=True)))
        for row in range(rows):
            policy.reset()
            actions = [_act(policy, model, inputs, row) for inputs in steps]
            by_leaf = [
                _differing(
                    np.array([output[name][row] for output in outputs]),
                    np.array([leaf.pick(action) for action in actions]),
                )
                for name, leaf in model.leaves.items()
            ]
            differing += int(np.any(by_leaf, axis=0).sum())
    whole = any(np.dtype(leaf.actions.dtype).kind != "f" for leaf in model.leaves.values())
    if differing > whole:  # rounding may break one near tie between choices the other way
        raise RunFailure(
            f"The exported model acts differently from the policy in {differing} of "
            f"{_STEPS * sum(_BATCHES)} test steps, so it was not written. "
            "Try the other format, and "
            "look for NaN weights or a module that depends on the batch or on Python state."
        )


def _differing(found: np.ndarray, expected: np.ndarray) -> list[bool]:
    """For each step, whether the two actions differ by more than rounding."""
    tolerance = _TOLERANCE * max(np.abs(expected).max(), 1) if expected.dtype.kind == "f" else 0
    same_form = (found.shape, found.dtype) == (expected.shape, expected.dtype)
    pairs = zip(found, expected, strict=True)
    return [not (same_form and np.allclose(*pair, 0, tolerance)) for pair in pairs]


def random_inputs(
    policy: Policy, model: Standalone, generator: np.random.Generator, rows: int
) -> Inputs:
    """A step's inputs, with empty memory. Numbers are as large as those seen in training."""
    architecture = policy.model.architecture
    tasks = generator.integers(architecture.observations.tasks(), size=rows)
    inputs = {name: _random_part(part, generator, rows) for name, part in model.parts.items()}
    for name in (name for name, part in model.parts.items() if part.kind == "box"):
        key = name.removeprefix("obs.")
        batch = {key: torch.from_numpy(inputs[name]), TASK: torch.from_numpy(tasks)}
        inputs[name] = policy.model.actor.normalizer.inverse(batch)[key].numpy()
    masks = [
        (generator.random((rows, size)) < 0.5)
        | np.eye(size)[generator.choice(size, rows)].astype(bool)
        for size in architecture.actions.mask_sizes()
    ]
    inputs |= {
        "memory": np.zeros((rows, model.memory_size)),
        "reward": generator.standard_normal(rows),
        "task": tasks,
        "action_mask": np.hstack([np.zeros((rows, 0)), *masks]),
    }
    return {name: inputs[name].astype(dtype) for name, (_, dtype) in model.inputs.items()}


def _random_part(part: Part, generator: np.random.Generator, rows: int) -> np.ndarray:
    shape = rows, *part.shape
    if part.kind == "box":
        return generator.standard_normal(shape, np.float32)
    if part.kind == "discrete":
        start, choices = (np.reshape(x, part.frame_shape) for x in (part.start, part.choices))
        return generator.integers(start, start + choices, shape)
    pixels = generator.uniform(0, part.brightest, shape)
    return pixels.round() if part.dtype == "uint8" else pixels


def _act(policy: Policy, model: Standalone, inputs: Inputs, row: int) -> Any:
    raw: dict[Any, Any] = {}  # a dict by position serves for a Tuple
    for name, part in model.parts.items():
        *sections, leaf = "whole", *(part.path or [])
        section = raw
        for key in sections:
            section = section.setdefault(key, {})
        section[leaf] = inputs[name][row]
    extras = {
        name: inputs[name][row] for name in ("reward", "task", "action_mask") if name in inputs
    }
    return policy.act(raw["whole"], **extras)
