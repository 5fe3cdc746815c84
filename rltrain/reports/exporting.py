"""Writes a policy as an ONNX or `torch.export` file, and checks that file against the policy."""

import copy
import inspect
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from rltrain.errors import BadInput, RunFailure, import_extra
from rltrain.networks.actor_critic import Model
from rltrain.policy.trained import Policy
from rltrain.reports.export_outputs import Port, Probabilities, Value, port_name
from rltrain.runtime.storage import replacing, stamp
from rltrain.spaces.nesting import leaves_of
from rltrain.spaces.observations import MASK, PREVIOUS_REWARD, STATE, TASK, Part, sets_in
from rltrain.spaces.raw import raw_observation
from rltrain.spaces.sets import ItemSet

Inputs = dict[str, np.ndarray]
Runtime = Callable[[Inputs], list[np.ndarray]]  # runs the exported file

_EXAMPLE_ROWS = 3  # a batch of one would be frozen in
_BATCHES, _STEPS, _TOLERANCE = (1, 2, 13), 8, 1e-3


class ExportedPolicy(nn.Module):
    """What an exported file computes. `inputs` and `outputs` list its ports, in order."""

    def __init__(self, model: Model, wanted: Sequence[str] = ("action",)) -> None:
        """`wanted` has any of `action`, `probabilities` and `value`."""
        super().__init__()
        self.deployed = copy.deepcopy(model.deployed()).requires_grad_(False)
        self.wanted, actions = wanted, model.architecture.actions
        self.probabilities = Probabilities(model.actor) if "probabilities" in wanted else None
        self.value = Value(model) if "value" in wanted else None
        # Any memory of the critic's comes first.
        self._critic_memory = self.value.carry_size if self.value else 0
        self.memory_size = self._critic_memory + self.deployed.memory_size
        observations = model.architecture.observations
        parts = (observations if self.value else observations.for_actor()).parts
        # The env's own parts, by their input's name. That of a plain observation is `obs`.
        self.parts = {
            "obs" if part.is_whole else f"obs.{key}": part
            for key, part in parts.items()
            if part.path is not None and key != MASK
        }
        self.inputs: dict[str, Port] = {n: (p.shape, p.dtype) for n, p in self.parts.items()}
        self.leaves = {port_name("action", leaf): leaf for leaf in leaves_of(actions)}
        ports: dict[str, dict[str, Port]] = {
            "action": {name: (x.shape, x.actions.dtype) for name, x in self.leaves.items()},
            "probabilities": self.probabilities.ports if self.probabilities else {},
            "value": {"value": ([], "float32")},
        }
        self.outputs = {name: port for kind in wanted for name, port in ports[kind].items()}
        if self.memory_size:
            self.inputs["memory"] = self.outputs["next_memory"] = [self.memory_size], "float32"
        for name, key in {"reward": PREVIOUS_REWARD, "task": TASK, "action_mask": MASK}.items():
            if key in parts and not parts[key].implied:
                self.inputs[name] = parts[key].shape, parts[key].dtype
        # A game's state(), for a central critic.
        self.states = {key[1:]: part for key, part in parts.items() if key.startswith(STATE)}
        self.inputs |= {name: (part.shape, part.dtype) for name, part in self.states.items()}
        roster = model.architecture.agents
        self.agents = roster.agents if roster else []
        self.role_masks: Tensor | None = None  # each task's actions, where the env masks no others
        if roster and MASK in parts and not roster.gives_masks():
            del self.inputs["action_mask"], self.role_masks
            masks = np.array([role.mask_in(actions) for role in roster.roles_by_agent()])
            self.register_buffer("role_masks", torch.from_numpy(masks))
        self.role_bounds: Tensor | None = None  # each task's, where the roles' Boxes differ
        if roster and (bounds := roster.own_bounds(actions)) is not None:
            del self.role_bounds
            self.register_buffer("role_bounds", torch.from_numpy(bounds))

    def forward(
        self,
        obs: Tensor | Mapping[str, Tensor],
        memory: Tensor | None = None,
        reward: Tensor | None = None,
        task: Tensor | None = None,
        action_mask: Tensor | None = None,
        state: Tensor | Mapping[str, Tensor] | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        """A tensor for each of `outputs`. The action is the deterministic one."""
        parts = dict(obs) if isinstance(obs, Mapping) else {"obs": obs}
        if isinstance(state, Mapping):
            parts |= {f"{STATE}.{key}": x for key, x in state.items()}
        elif state is not None:
            parts[STATE] = state
        if self.role_masks is not None:
            action_mask = self.role_masks[task]
        parts |= {key: x for key, x in {TASK: task, MASK: action_mask}.items() if x is not None}
        like = next(iter(parts.values()))
        if memory is None:
            memory = like.new_zeros((like.shape[0], 0), dtype=torch.float32)
        no_noise = memory.new_zeros((like.shape[0], self.deployed.actor.head.size))
        critic_memory, memory = memory[:, : self._critic_memory], memory[:, self._critic_memory :]
        action, next_memory = self.deployed(parts, memory, reward, no_noise)
        if self.role_bounds is not None:
            action = action.clamp(*self.role_bounds[task].unbind(1))
        results = {
            "action": [
                leaf.cut_from(action).to(getattr(torch, leaf.actions.dtype))
                for leaf in self.leaves.values()
            ]
        }
        if self.probabilities or self.value:
            actor = self.deployed.actor
            seen = actor.see(self.deployed.with_history(parts, memory, reward))
            features, _ = actor.body.step(seen, memory[:, : self.deployed.carry_size])
        if self.probabilities:
            distribution = actor.choose(features, seen)
            results["probabilities"] = self.probabilities(actor.head, distribution)
        if self.value:
            value, carry = self.value(seen, features, action, critic_memory)
            results["value"] = [value]
            next_memory = torch.cat([carry, next_memory], 1) if self._critic_memory else next_memory
        outputs = [x for kind in self.wanted for x in results[kind]]
        outputs += [next_memory] if self.memory_size else []
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def arguments(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """`forward`'s arguments, from an array for each of `self.inputs`."""
        arguments: dict[str, Any] = {}
        for name in self.inputs:
            whole, has_parts, key = name.partition(".")
            tensor = torch.from_numpy(inputs[name])
            arguments[whole] = arguments.get(whole, {}) | {key: tensor} if has_parts else tensor
        return arguments

    def metadata(self) -> dict[str, Any]:
        """What the file says of itself."""
        recipes = self.probabilities and self.probabilities.recipes
        return stamp("export") | ({"sampling": recipes} if recipes else {})


def export(policy: Policy, path: Path, wanted: Sequence[str] = ("action",)) -> ExportedPolicy:
    """Write the policy in the format of the path's suffix, if the result acts as it does."""
    if path.suffix == ".onnx":
        _onnxruntime()  # a missing extra is bad input, and no failure of torch
    model = ExportedPolicy(policy.model, wanted).eval()
    write = _write_onnx if path.suffix == ".onnx" else _write_pt2
    example = _random_inputs(policy, model, np.random.default_rng(0), _EXAMPLE_ROWS)
    with _quiet():
        try:
            contents, runtime = write(model, _traced(model, example))
        except BadInput:
            raise
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunFailure(f"torch cannot export this policy as {path.suffix}: {cause}") from None
        _check_against(policy, model, runtime)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(contents)
    return model


def _traced(model: ExportedPolicy, example: Inputs) -> ExportedProgram:
    arguments = model.arguments(example)

    def forward(*values: Any) -> Any:
        return ExportedPolicy.forward(model, **dict(zip(arguments, values, strict=True)))

    # The file's inputs are named after these parameters, so only those in use may stand there.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in arguments]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    vars(model)["forward"] = forward
    rows = {0: torch.export.Dim("batch")}
    shapes = [dict.fromkeys(x, rows) if isinstance(x, dict) else rows for x in arguments.values()]
    return torch.export.export(model, tuple(arguments.values()), dynamic_shapes=shapes)


def _write_onnx(model: ExportedPolicy, traced: ExportedProgram) -> tuple[bytes, Runtime]:
    names: Any = {"input_names": list(model.inputs), "output_names": list(model.outputs)}
    program = torch.onnx.export(traced, dynamo=True, verbose=False, **names)
    assert program
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    assert graph.inputs[0].shape
    program.rename_axes({str(graph.inputs[0].shape[0]): "batch"})
    for key, value in model.metadata().items():
        program.model.metadata_props[key] = value if isinstance(value, str) else json.dumps(value)
    contents, onnxruntime = program.model_proto.SerializeToString(), _onnxruntime()
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    return contents, lambda inputs: session.run(None, inputs)


def _onnxruntime() -> Any:
    try:
        import_extra("onnxscript", "onnx")
        return import_extra("onnxruntime", "onnx")
    except BadInput as error:
        raise BadInput(f"{error}, or add format=pt2, which needs nothing more.") from None


def _write_pt2(model: ExportedPolicy, traced: ExportedProgram) -> tuple[bytes, Runtime]:
    file = io.BytesIO()
    torch.export.save(traced, file, extra_files={"rltrain.json": json.dumps(model.metadata())})
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: Inputs) -> list[np.ndarray]:
        outputs = loaded(*model.arguments(inputs).values())
        return [x.numpy(force=True) for x in (outputs if len(model.outputs) > 1 else [outputs])]

    return file.getvalue(), run


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _check_against(policy: Policy, model: ExportedPolicy, runtime: Runtime) -> None:
    """Raise `RunFailure` unless `runtime` acts as `policy` does, in made-up episodes."""
    generator, differing = np.random.default_rng(1), 0
    for rows in _BATCHES:
        steps = [_random_inputs(policy, model, generator, rows) for _ in range(_STEPS)]
        outputs: list[Inputs] = []
        for inputs in steps:
            memory = {"memory": outputs[-1]["next_memory"]} if outputs and model.memory_size else {}
            outputs.append(dict(zip(model.outputs, runtime(inputs | memory), strict=True)))
            differing += _differing_beside_actions(model, inputs | memory, outputs[-1])
        for row in range(rows if "action" in model.wanted else 0):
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
            "Try the other format, and look for NaN weights or a module that depends on the batch "
            "or on Python state."
        )


def _differing_beside_actions(model: ExportedPolicy, inputs: Inputs, found: Inputs) -> int:
    """The rows in which the file's probabilities or values are not those that torch computes."""
    if not (model.probabilities or model.value):
        return 0
    results: Any = ExportedPolicy.forward(model, **model.arguments(inputs))
    expected = zip(model.outputs, results if len(model.outputs) > 1 else [results], strict=True)
    rows = [_differing(found[name], x.numpy()) for name, x in expected if name not in model.leaves]
    return int(np.any(rows, axis=0).sum())


def _differing(found: np.ndarray, expected: np.ndarray) -> list[bool]:
    """For each step, whether the two actions differ by more than rounding."""
    tolerance = _TOLERANCE * max(np.abs(expected).max(), 1) if expected.dtype.kind == "f" else 0
    same_form = (found.shape, found.dtype) == (expected.shape, expected.dtype)
    pairs = zip(found, expected, strict=True)
    return [not (same_form and np.allclose(*pair, 0, tolerance)) for pair in pairs]


def _random_inputs(
    policy: Policy, model: ExportedPolicy, generator: np.random.Generator, rows: int
) -> Inputs:
    """A step's inputs, with empty memory. Numbers are as large as those seen in training."""
    architecture = policy.model.architecture
    tasks = generator.integers(architecture.observations.tasks(), size=rows)
    parts = model.parts | model.states
    inputs = {name: _random_part(part, generator, rows) for name, part in parts.items()}
    for name in (name for name, part in parts.items() if part.kind == "box"):
        key = f"@{name}" if name in model.states else name.removeprefix("obs.")
        batch = {key: torch.from_numpy(inputs[name]), TASK: torch.from_numpy(tasks)}
        inputs[name] = policy.model.actor.normalizer.inverse(batch)[key].numpy()
    for items, own in sets_in({key.removeprefix("obs."): x for key, x in model.parts.items()}):
        inputs |= _random_counts(items, own, generator, rows)
    masks = [
        (generator.random((rows, size)) < 0.5)
        | np.eye(size)[generator.choice(size, rows)].astype(bool)
        for size in architecture.actions.mask_sizes()
    ]
    for items, _ in sets_in(architecture.observations.chosen()):
        masks[0][:, 0] = inputs[f"obs.{items.mask}"][..., 0] = True  # so that they allow something
    inputs |= {
        "memory": np.zeros((rows, model.memory_size)),
        "reward": generator.standard_normal(rows),
        "task": tasks,
        "action_mask": np.hstack([np.zeros((rows, 0)), *masks]),
    }
    return {name: inputs[name].astype(dtype) for name, (_, dtype) in model.inputs.items()}


def _random_counts(
    items: ItemSet, parts: dict[str, Part], generator: np.random.Generator, rows: int
) -> Inputs:
    """A set's masks, with its items in the first rows, and a graph's links among them."""

    def counts(mask: Part, least: int) -> np.ndarray:
        return generator.integers(least, mask.shape[-1] + 1, (rows, *mask.shape[:-1], 1))

    nodes, inputs = counts(parts[items.mask], int(items.form == "graph")), Inputs()
    for key, part in parts.items():
        if part.kind == "links":
            inputs[f"obs.{key}"] = generator.integers(nodes[..., None], size=(rows, *part.shape))
        elif part.items and key == part.items.mask:
            own = counts(part, 0) if part.items.nodes else nodes
            inputs[f"obs.{key}"] = np.arange(part.shape[-1]) < own
    return inputs


def _random_part(part: Part, generator: np.random.Generator, rows: int) -> np.ndarray:
    shape = rows, *part.shape
    if part.kind == "box":
        return generator.standard_normal(shape, np.float32)
    if part.kind == "discrete":
        start, choices = (np.reshape(x, part.frame_shape) for x in (part.start, part.choices))
        return generator.integers(start, start + choices, shape)
    pixels = generator.uniform(0, part.brightest, shape)
    return pixels.round() if part.dtype == "uint8" else pixels


def _act(policy: Policy, model: ExportedPolicy, inputs: Inputs, row: int) -> Any:
    parts = {name.removeprefix("obs."): part for name, part in model.parts.items()}
    own = {key: inputs[name][row] for key, name in zip(parts, model.parts, strict=True)}
    raw = raw_observation(parts, own, policy.model.architecture.actions)
    extras = {
        name: inputs[name][row] for name in ("reward", "task", "action_mask") if name in inputs
    }
    return policy.act(raw, **extras)
