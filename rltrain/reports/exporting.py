"""Writes a policy as an ONNX or `torch.export` file, and checks that file against the policy."""

import inspect
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltrain.errors import BadInput, RunFailure, import_extra
from rltrain.policy.trained import Policy
from rltrain.reports.export_check import Inputs, Runtime, check_against, random_inputs
from rltrain.reports.standalone import Standalone
from rltrain.runtime.storage import replacing, stamp

_EXAMPLE_ROWS = 3  # a batch of one would be frozen in


def export(policy: Policy, path: Path) -> Standalone:
    """Write the policy in the format of the path's suffix, if the result acts as it does."""
    model, write = Standalone(policy.model).eval(), _WRITERS[path.suffix]()
    example = random_inputs(policy, model, np.random.default_rng(0), _EXAMPLE_ROWS)
    with _quiet():
        try:
            contents, runtime = write(model, _traced(model, example))
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunFailure(f"torch cannot export this policy as {path.suffix}: {cause}") from None
        check_against(policy, model, runtime)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(contents)
    return model


def _traced(model: Standalone, example: Inputs) -> torch.export.ExportedProgram:
    arguments = model.arguments(example)

    def forward(*values: Any) -> Any:
        return Standalone.forward(model, **dict(zip(arguments, values, strict=True)))

    # The file's inputs are named after these parameters, so only those in use may stand there.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature(
        [inspect.Parameter(n, kind) for n in arguments]
    )
    vars(model)["forward"] = forward
    rows = {0: torch.export.Dim("batch")}
    shapes = [dict.fromkeys(x, rows) if isinstance(x, dict) else rows for x in arguments.values()]
    return torch.export.export(model, tuple(arguments.values()), dynamic_shapes=shapes)


Writer = Callable[[Standalone, torch.export.ExportedProgram], tuple[bytes, Runtime]]


def _onnx_writer() -> Writer:
    try:
        import_extra("onnxscript", "onnx")
        onnxruntime = import_extra("onnxruntime", "onnx")
    except BadInput as error:
        raise BadInput(f"{error}, or add format=pt2, which needs nothing more.") from None

    def write(model: Standalone, traced: torch.export.ExportedProgram) -> tuple[bytes, Runtime]:
        names: Any = {"input_names": list(model.inputs), "output_names": list(model.outputs)}
        program = torch.onnx.export(traced, dynamo=True, verbose=False, **names)
        assert program
        graph = program.model.graph
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        assert graph.inputs[0].shape
        program.rename_axes({str(graph.inputs[0].shape[0]): "batch"})
        program.model.metadata_props.update({key: str(x) for key, x in stamp("export").items()})
        contents = program.model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
        return contents, lambda inputs: session.run(None, inputs)

    return write


def _write_pt2(model: Standalone, traced: torch.export.ExportedProgram) -> tuple[bytes, Runtime]:
    file = io.BytesIO()
    torch.export.save(traced, file, extra_files={"rltrain.json": json.dumps(stamp("export"))})
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: Inputs) -> list[np.ndarray]:
        outputs = loaded(*model.arguments(inputs).values())
        return [x.numpy(force=True) for x in (outputs if len(model.outputs) > 1 else [outputs])]

    return file.getvalue(), run


_WRITERS: dict[str, Callable[[], Writer]] = {".onnx": _onnx_writer, ".pt2": lambda: _write_pt2}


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
