"""Policy files: a model's class, architecture and weights, and where it came from."""

import math
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rltrain.config.nesting import mapped
from rltrain.config.options import Options, parse
from rltrain.config.references import from_literal
from rltrain.config.secrets import HIDDEN, hidden, remember_secrets
from rltrain.config.yaml_files import read_yaml
from rltrain.envs.finding import importable_id
from rltrain.envs.user_code import find_target
from rltrain.errors import BadInput, suggest
from rltrain.networks.actor import Architecture
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.heads import HeadOptions
from rltrain.networks.model import Model
from rltrain.networks.residual import ResidualActorQ
from rltrain.policy.migrations import upgraded
from rltrain.policy.sb3.archive import point_to_import
from rltrain.runtime.storage import DamagedFile, load_tensors

# A file may name these without being trusted. The names are part of the format.
_OWN_MODELS = {
    "actor": Model,
    "actor_critic": ActorCritic,
    "actor_q": ActorQ,
    "residual_actor_q": ResidualActorQ,
}
CHECKPOINTS = ("last", "best")
_FOR_COSTS = ("critic.cost_head.", "cost_critic.", "cost_scale.")
Weights = dict[str, Tensor]

_THROUGH_TANH = {"squashed_gaussian", "deterministic"}  # both make the same likeliest action
_LOG_STD, _SPREAD_WEIGHT, _SPREAD_BIAS = (
    f"actor.head.{name}" for name in ("log_std", "spread.weight", "spread.bias")
)
_USUAL_NOISE = 0.1


class Description(Options):
    """A model as plain data. With its architecture, this is enough to build it."""

    kind: str  # one of rltrain's own, or a user's `package.module:Name` or `/file.py:Name`
    arguments: dict[str, Any]


def describe(model: Model) -> Description:
    """Raises `BadInput` for a model that could not be loaded again."""
    kind, arguments = type(model), model.arguments()
    for name, value in arguments.items():
        if not _is_plain(value):
            raise BadInput(
                f"{kind.__name__} got a {type(value).__name__} as its {name}, which a policy file "
                "cannot hold. Pass numbers, text, lists or dicts, and build the rest in the "
                "constructor of your own subclass."
            )
    return Description(kind=_name_of(kind), arguments=arguments)


def rebuild(description: Description, architecture: Architecture) -> Model:
    """A new model as described. This imports any user code."""
    kind = _OWN_MODELS.get(description.kind) or find_target({"_target_": description.kind})
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise BadInput(f"The policy was trained as {description.kind}, which is no longer a Model.")
    try:
        with torch.random.fork_rng(devices=[]):  # initialising would move the caller's generator
            return kind(architecture, **description.arguments)
    except TypeError as error:
        raise BadInput(
            f"Cannot build {description.kind} as it was trained: {error}. Has its code changed?"
        ) from error


def _name_of(kind: type[Model]) -> str:
    for name, own in _OWN_MODELS.items():
        if kind is own:
            return name
    if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is not kind:
        raise BadInput(
            f"Loading a policy could not find its model, {kind.__qualname__}. "
            "Define the class at the top level of a module."
        )
    return importable_id(kind) or f"{kind.__module__}:{kind.__name__}"


def _is_plain(value: Any) -> bool:
    """By exact types: a subclass, such as NumPy's float64, would need pickle."""
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class _Contents(NamedTuple):
    architecture: Architecture
    description: Description
    weights: dict[str, Any]
    origin: dict[str, Any]


def snapshot(model: Model, origin: dict[str, Any]) -> dict[str, Any]:
    """The contents of a policy file, as a copy that later training leaves alone."""
    return {
        "architecture": model.architecture.model_dump(),
        "model": describe(model).model_dump(),
        "weights": {name: t.to("cpu", copy=True) for name, t in model.state_dict().items()},
        "origin": origin,
    }


def read_model(
    path: Path, checkpoint: str | None, trust_code: bool
) -> tuple[Model, dict[str, Any]]:
    """The model and the origin of a policy file or run folder. User code needs `trust_code`."""
    file = _policy_file(path, checkpoint)
    architecture, description, weights, origin = _read(file, with_secrets=trust_code)
    modules = architecture.network.user_modules()
    if description.kind not in _OWN_MODELS:
        modules.append(description.kind)
    if modules and not trust_code:
        raise BadInput(
            f"The policy is built on {', '.join(modules)}, so loading it runs that code. "
            "If you trust it, add trust_code=true (in Python, trust_code=True)."
        )
    model = rebuild(description, architecture)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise DamagedFile(f"{file} does not hold a whole policy: {error}") from None
    return model, origin


def read_named_model(name: str, choices: str) -> Model:
    """The model that a config's key names. `choices` says what that key may be.

    A run names code anyway, so it is trusted. A lone policy file is not.
    """
    try:
        return read_model(Path(name), None, trust_code=Path(name).is_dir())[0].eval()
    except BadInput as error:
        cause, needs_trust, _ = str(error).partition(" If you trust it")
        advice = " Name its run's folder instead." * bool(needs_trust)
        raise BadInput(f"{choices} {cause}{advice}") from None


def model_of(contents: dict[str, Any]) -> Model:
    """A new model from what `snapshot` has just given."""
    description = parse(Description, contents["model"])
    model = rebuild(description, parse(Architecture, contents["architecture"]))
    model.load_state_dict(contents["weights"])
    return model


def read_outline(path: Path) -> tuple[Architecture, dict[str, Any]]:
    """The architecture and the origin of a policy file or run folder. It imports nothing."""
    contents = _read(_policy_file(path, None))
    return contents.architecture, contents.origin


def take_weights(model: Model, path: Path) -> None:
    """Load a policy's weights into `model`, for `init_from`. It imports nothing from the file.

    A run of the same kind takes them all. Any other takes the actor, if both turn its output into
    actions in the same way, and starts with new critics.
    """
    source, _, weights, _ = _read(_policy_file(path, None))
    own, heads = model.state_dict(), (source.head, model.architecture.head)
    is_whole = _kind_of(source, weights) == _kind_of(model.architecture, own)
    wanted = _settings(model.architecture, is_whole)
    for name, theirs in _settings(source, is_whole).items():
        ours = wanted[name]
        if theirs != ours and not (name == "the policy" and {theirs, ours} <= _THROUGH_TANH):
            raise BadInput(
                f"init_from={path} has {name} {theirs}, but this run has {ours}. "
                "Give the new run the same."
            )
    if source.head.kind not in ("categorical", "greedy"):
        weights = _with_our_deviation(weights, *heads, own)
    if not is_whole:
        weights = {k: t for k, t in own.items() if not k.startswith("actor.")} | {
            k: t for k, t in weights.items() if k.startswith("actor.")
        }
    # A cost limit may be added or dropped.
    fitting = {k: t for k, t in own.items() if k.startswith(_FOR_COSTS)} | {
        k: t for k, t in weights.items() if k in own or not k.startswith(_FOR_COSTS)
    }
    try:
        model.load_state_dict(fitting)
    except RuntimeError as error:
        raise BadInput(
            f"The networks of init_from={path} do not fit this run's. Give it the same algo and "
            f"network keys.\n{str(error).splitlines()[1].strip()}"
        ) from None


def _settings(architecture: Architecture, with_critics: bool) -> dict[str, Any]:
    """What changes the meaning of weights, even where their shapes fit."""
    network, normalizer = architecture.network, architecture.normalizer
    if not with_critics:
        network = network.for_actor().model_copy(update={"shared": False})
    shaping = {"activation", "hidden", "layer_norm", "memory", "memory_size", "shared"}
    observations, actions = architecture.spaces(architecture.observations, architecture.actions)
    return {
        "the observations": str(observations),
        "the actions": str(actions),
        "the policy": architecture.head.kind,
        "algo.normalize_obs": normalizer is not None,
        "algo.obs_normalizer.center": normalizer and normalizer.center,
        "algo.critic": with_critics and architecture.ensemble,
        "algo.head": architecture.value_head,
        **{f"network.{key}": x for key, x in network.model_dump(include=shaping).items()},
    }


def _read(file: Path, with_secrets: bool = False) -> _Contents:
    contents = load_tensors(file, "policy")
    if with_secrets:
        contents = _with_secrets(contents, file)
    try:
        contents = upgraded(contents)
        return _Contents(
            parse(Architecture, contents["architecture"]),
            parse(Description, contents["model"]),
            contents["weights"],
            contents["origin"],
        )
    except (BadInput, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(f"{file} does not hold a whole policy: {error}") from None


def _with_secrets(contents: dict[str, Any], file: Path) -> dict[str, Any]:
    """A policy file holds no secret. While it lies in its run's folder, `config.yaml` has them."""
    config = file.absolute().parents[file.parent.name == "snapshots"] / "config.yaml"
    written: dict[str, Any] = {}
    with suppress(BadInput):
        values = from_literal(read_yaml(config).values, config)
        remember_secrets(values)
        mapped(values, written.__setitem__)

    def restore(key: str, value: Any) -> Any:
        own = re.sub(r"^(origin|architecture)\.", "", key)
        of_all_tasks = re.sub(r"tasks\.\d+\.", "", own)
        places = f"eval.{of_all_tasks}", f"eval.{own}", own, of_all_tasks
        found = next((written[place] for place in places if place in written), value)
        return found if isinstance(value, str) and value in (HIDDEN, hidden(found, key)) else value

    return mapped(contents, restore)


def _policy_file(path: Path, checkpoint: str | None) -> Path:
    if path.suffix == ".py":
        raise BadInput(f"{path} is no policy file. A controller is named as {path}:NAME.")
    if not path.exists():
        raise BadInput(f"{path} does not exist. Give a run's folder or a policy file.")
    if not path.is_dir():
        point_to_import(path)
        if checkpoint is not None:
            raise BadInput(f"checkpoint={checkpoint} needs a run's folder, but {path} is a file.")
        return path
    checkpoint = checkpoint or "last"
    if checkpoint not in CHECKPOINTS:
        raise BadInput(f"Unknown checkpoint {checkpoint}. {suggest(checkpoint, CHECKPOINTS)}")
    file = path / f"{checkpoint}.pt"
    if (path / "multirun.yaml").exists() and not file.exists():
        raise BadInput(f"{path} is a sweep. Name one of the runs in it.")
    if not file.exists():
        cause = "evaluation" if checkpoint == "best" else "checkpoint"
        raise BadInput(f"{path} has no {file.name}. A run writes it at its first {cause}.")
    return file


def _kind_of(architecture: Architecture, weights: Collection[str]) -> tuple[object, ...]:
    """What has to be equal for critics to carry over. `weights` are the model's names."""
    head, has_critic = architecture.head, any(name.startswith("critic.") for name in weights)
    return head.kind, bool(head.log_std_range), architecture.ensemble is not None, has_critic


def _with_our_deviation(
    weights: Weights, theirs: HeadOptions, ours: HeadOptions, own: Mapping[str, Tensor]
) -> Weights:
    """`weights`, with the deviation of their actions in the form that our head has for it.

    A deviation that depends on the state carries over only roughly to another form.
    """
    form = {"kind", "log_std_range", "clamps_log_std", "sde"}
    if theirs.model_dump(include=form) == ours.model_dump(include=form):
        return weights
    if theirs.sde:  # its deviation is unknown without observations
        theirs = HeadOptions(kind=theirs.kind)
    if theirs.log_std_range and ours.log_std_range and not theirs.clamps_log_std:
        return weights  # the user has chosen another range
    rest = {k: x for k, x in weights.items() if k not in (_LOG_STD, _SPREAD_WEIGHT, _SPREAD_BIAS)}
    size = len(weights["actor.head.mean.bias"])
    log_std = weights.get(_LOG_STD, torch.full([size], math.log(theirs.noise or _USUAL_NOISE)))
    if theirs.log_std_range:
        middle, radius = _middle_and_radius(theirs.log_std_range)
        bias = weights[_SPREAD_BIAS]
        log_std = bias if theirs.clamps_log_std else middle + radius * bias.tanh()
    if not ours.log_std_range:
        return rest | ({_LOG_STD: log_std} if _LOG_STD in own else {})
    middle, radius = _middle_and_radius(ours.log_std_range)
    slope = weights[_SPREAD_WEIGHT] / radius if theirs.clamps_log_std else 0 * own[_SPREAD_WEIGHT]
    bias = ((log_std - middle) / radius).clamp(-0.99, 0.99).atanh()
    return rest | {_SPREAD_WEIGHT: slope, _SPREAD_BIAS: bias}


def _middle_and_radius(bounds: list[float]) -> tuple[float, float]:
    return (bounds[0] + bounds[1]) / 2, max((bounds[1] - bounds[0]) / 2, 1e-6)
