"""`rltrain export RUN_OR_POLICY [KEY=VALUE...]`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

from rltrain.cli.arguments import read_flags
from rltrain.cli.hydra.overrides import nested_values
from rltrain.config.options import Options, described, parse
from rltrain.data.episodes import Constraint
from rltrain.errors import BadInput
from rltrain.policy.trained import Policy, load
from rltrain.reports.exporting import ExportedPolicy, export
from rltrain.runs.terminal import Terminal, format_score
from rltrain.system.console import show

HELP = """\
rltrain export RUN_OR_POLICY [KEY=VALUE...]

Writes the deterministic policy, with its normalisers, as one file that runs without rltrain.

  rltrain export runs/pendulum
  rltrain export runs/pendulum checkpoint=best out=robot.pt2
  rltrain export runs/pendulum 'outputs=[action,probabilities,value]'

  checkpoint=last   or best
  format=onnx       or pt2, for torch.export; by default that of out
  out=FILE          by default beside the policy file
  outputs=[action]  any of action, probabilities (for a Box, a mean and a std) and value
  trust_code=true   for a policy with your own modules, which it then imports

ONNX needs the extra: pip install ".[onnx]\""""


_SOME_OF = described("a list of any of action, probabilities and value, such as [action,value]")


class ExportCommand(Options):
    checkpoint: str | None = None
    format: Literal["onnx", "pt2"] | None = None  # by default that of `out`, or onnx
    out: str | None = None
    outputs: Annotated[list[Literal["action", "probabilities", "value"]], _SOME_OF] = ["action"]  # noqa: RUF012 (pydantic copies it)
    trust_code: bool = False


def main(words: Sequence[str]) -> int:
    given = read_flags(words).words
    if not given:
        raise BadInput("Name a run's folder or a policy file: rltrain export RUN_OR_POLICY")
    source, command = Path(given[0]).expanduser(), parse(ExportCommand, nested_values(given[1:]))
    if not command.outputs or len(set(command.outputs)) < len(command.outputs):
        raise BadInput("outputs needs one or more of action, probabilities and value, each once.")
    out = _destination(source, command)
    policy = load(source, command.checkpoint, trust_code=command.trust_code)
    try:
        model = export(policy, out, command.outputs)
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}. Choose another out=.") from None
    gives = ", ".join(command.outputs).replace("action", "actions")
    show(f"Wrote {out}, which gives the policy's {gives}.")
    for role, layouts in {"input": model.inputs, "output": model.outputs}.items():
        for name, (shape, dtype) in layouts.items():
            show(f"  {role:<7} {name}: {dtype} [{', '.join(map(str, ['batch', *shape]))}]")
    if model.agents and "task" in model.inputs:
        show(f"The tasks are the agents, counted from 0: {', '.join(model.agents)}.")
    for line in _how_to_sample(policy, model):
        show(line)
    if outside := list(_left_outside(policy)):
        show(f"These stay outside it, so apply them to the env, in order: {'; '.join(outside)}.")
    if warning := _cost_warning(policy, bool(model.probabilities)):
        Terminal().notify(warning)
    return 0


def _destination(source: Path, command: ExportCommand) -> Path:
    """Its suffix has to name the format, which also keeps a run's own files safe."""
    if command.out is None:
        policy_file = source / (command.checkpoint or "last") if source.is_dir() else source
        return policy_file.with_suffix(f".{command.format or 'onnx'}")
    out = Path(command.out).expanduser()
    suffixes = [f".{command.format}"] if command.format else [".onnx", ".pt2"]
    if out.suffix not in suffixes:
        raise BadInput(f"out={command.out} should end in {' or '.join(suffixes)}.")
    return out


def _how_to_sample(policy: Policy, model: ExportedPolicy) -> Iterator[str]:
    if not model.probabilities:
        return
    for name, recipe in model.probabilities.recipes.items():
        numbers = (
            f"{key} = [{', '.join(f'{x:g}' for x in values)}]"
            for key, values in recipe.items()
            if key != "formula"
        )
        yield f"A sampled {name} is {recipe['formula']}, with standard normal noise and"
        yield f"  {', '.join(numbers)}"
    if policy.model.architecture.network.previous_action:
        yield "next_memory ends with the deterministic action, flat. Put the sampled one there."


def _left_outside(policy: Policy) -> Iterator[str]:
    env, parts = policy.origin["env"], policy.model.architecture.observations.parts.values()
    yield from (wrapper["_target_"] for wrapper in env["wrappers"])
    roles = roster.roles if (roster := policy.model.architecture.agents) else []
    if any((role.parts, role.actions) != (roles[0].parts, roles[0].actions) for role in roles):
        yield "zeros that pad a role's smaller observation, and cutting a Box action to its size"
    if policy.origin.get("atari") and env["kwargs"].get("sb3_frame_skip"):
        yield "Stable-Baselines3's AtariWrapper"
    elif policy.origin.get("atari"):
        yield "Atari's frame skipping and scaling, as ale_py.AtariVectorEnv does them"
    if frames := max(part.stack for part in parts):
        padding = "zero" if policy.origin.get("atari") else env["frame_padding"]
        first = {"reset": "the first frame", "zero": "zeros"}.get(str(padding), padding)
        yield f"a stack of the latest {frames} frames, filled at first with {first}"


def _cost_warning(policy: Policy, can_sample: bool) -> str | None:
    if not policy.origin["constraint"]:
        return None
    limit, scores = Constraint(**policy.origin["constraint"]), policy.origin["evaluation"]
    advice = (
        "The exported model never samples, which can change its cost: "
        "measure that with rltrain eval deterministic=true."
    )
    if can_sample:
        advice = "The cost limit is that of sampled actions, so draw them from the probabilities."
    if scores and limit.excess(scores):
        cost = format_score(scores[f"{limit.field}_mean"])
        return f"The policy is over its cost limit: {cost} against {limit.limit:g}. {advice}"
    return advice
