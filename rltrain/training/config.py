"""The run config: from plain values to typed, validated sections."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from rltrain.algorithms.interface import Algorithm, AlgorithmOptions
from rltrain.config.limits import refuse_past_bounds
from rltrain.config.migrations import (
    VERSION,
    VERSION_KEY,
    is_stored,
    notices_of_old_rules,
    trimmed,
)
from rltrain.config.nesting import is_under, leaves
from rltrain.config.options import (
    Count,
    Duration,
    Natural,
    Options,
    Unused,
    described,
    find_unused,
    keys_of,
    parse,
)
from rltrain.config.sb3_names import SB3_NAMES
from rltrain.config.user_overrides import COMMAND_KEYS
from rltrain.datasets.loading import is_npz
from rltrain.envs.spec import (
    RANDOM,
    SELF,
    EnvOptions,
    PlayerName,
    absolute_name,
    env_file,
    names_atari,
)
from rltrain.envs.user_code import find_target
from rltrain.errors import BadInput
from rltrain.networks.actor import Architecture
from rltrain.networks.encoders import is_convolved
from rltrain.networks.options import NO_MEMORY, NetworkOptions
from rltrain.runs.checkpoints import CheckpointOptions
from rltrain.runs.trackers.options import LogOptions
from rltrain.runtime.devices import DeviceOptions
from rltrain.training.criterion import Criterion
from rltrain.training.evaluator import EvalOptions

NO_ENV = "unnamed"  # the env's id in a run that has only data
_NO_DATA = "the run has no data"
_TO_INHERIT = (
    "Set each in the algorithm's YAML file. Or let that file take them from the algorithm that it "
    "builds on, as in `defaults: [ppo, _self_]`."
)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _path_or_id(data: str) -> str:
    return _absolute(data) if is_npz(data) or Path(data).expanduser().exists() else data


class RunOptions(Options):
    steps: Count
    seed: Natural
    dir: str | None
    resume: Annotated[Literal["auto", False], described("auto or false")]
    label: str | None
    init_from: Annotated[str, AfterValidator(_absolute)] | None
    teacher: PlayerName | None
    data: Annotated[str, AfterValidator(_path_or_id)] | None
    check_data: Annotated[bool, Unused(_NO_DATA, lambda run: not run.data)]
    time_limit: Duration | None
    jobs: Annotated[Count | None, Unused("this is one run, not a sweep (-m)")]
    preset: str | None
    algo: Annotated[
        dict[str, Any],  # the algorithm has its own type for these
        Unused(_NO_DATA, lambda run: not run.data, only=("data_share",)),
        Unused(NO_MEMORY, lambda run: not run.network.memory, only=("context_length", "burn_in")),
    ]
    env: EnvOptions
    network: NetworkOptions
    device: DeviceOptions
    eval: Annotated[
        EvalOptions,
        Unused("eval.video is false", lambda run: not run.eval.video, only=("video_seconds",)),
        Unused(
            "eval.episodes=0 turns all evaluation off",
            lambda run: not run.eval.episodes,
            only=tuple(EvalOptions.model_fields.keys() - {"episodes"}),
        ),
    ]
    log: LogOptions
    checkpoint: CheckpointOptions


@dataclass(frozen=True)
class Config:
    """A run's validated settings, with its algorithm's class and its evaluation's envs."""

    run: RunOptions
    algorithm: type[Algorithm]
    algo: AlgorithmOptions
    eval_env: EnvOptions

    def stored(self) -> dict[str, Any]:
        """The values for config.yaml, free of where and when the run was started."""
        values: dict[str, Any] = {VERSION_KEY: VERSION} | self.run.model_dump() | COMMAND_KEYS
        with_paths = {"id", "tasks", "wrappers", "opponent"}  # which have been made absolute
        for key in with_paths & set(self.run.eval.env):
            values["eval"]["env"][key] = self.eval_env.model_dump()[key]
        return values | {"algo": self.algo.model_dump(by_alias=True)}

    def criterion(self) -> Criterion:
        """What chooses `best.pt`, and what `eval.stop_at` reads."""
        return Criterion(self.run.eval.metric, self.run.eval.better)

    def files(self) -> list[Path]:
        """The user's files that decide what the run learns: of its envs, opponent and teacher."""
        named = *self.run.env.files(), env_file(self.run.teacher or "")
        return [file for file in dict.fromkeys(named) if file]

    def needs_env(self) -> bool:
        """False for a run that neither acts nor evaluates, and whose data gives the spaces."""
        run = self.run
        # An .npz file only hints at its spaces, and Atari's data has to be made into frames.
        env_knows_better = run.data and (is_npz(run.data) or names_atari(run.env.id))
        has_spaces = run.data and (run.env.id == NO_ENV or not env_knows_better)
        return not (self.algo.offline and has_spaces) or run.eval.episodes > 0

    def notices_for(self, architecture: Architecture, typed_keys: Collection[str]) -> list[str]:
        """Which of the keys that the user typed have no effect, and any old rule that misleads."""
        actions = architecture.actions
        unused = {f"algo.{key}": why for key, why in self.algo.unused_keys(actions).items()}
        unused |= find_unused(self.run, actions)
        # For these, the keys of a section are not enough to tell.
        if architecture.observations.tasks() < 2:
            unused["network.task_embedding"] = "there is one task"
        parts, network = architecture.observations.parts.values(), architecture.network
        if not any(part.needs_padding for part in parts):
            unused["env.max_items"] = "the observation has no Sequence and no Graph"
        if not any(is_convolved(part, network) for part in parts):
            unused["network.cnn_layers"] = "no part of the observation goes through a CNN"
        has_sets = network.encoder != "mlp" and any(part.items for part in parts)
        if not (has_sets or network.encoder == "attention"):
            keys = "network.item_features", "network.item_layers"
            unused |= dict.fromkeys(keys, "the network encodes no set, and has no attention")
        if not (self.run.env.opponent or self.eval_env.opponent):
            unused["env.teams"] = "all agents learn together. For a contest, add env.opponent=self"
        if self.algo.offline:
            why = f"{self.algo.name} trains in no env. For its evaluations, see eval.env"
            unused["env.num_envs"] = why
        notices = [
            f"{key} has no effect, because {why}."
            for section, why in unused.items()
            for key in typed_keys
            if is_under(key, section)
        ]
        return notices + notices_of_old_rules(self.stored())


def read_config(values: Mapping[str, Any]) -> Config:
    """Validate a whole config, or raise `BadInput` with the keys that are wrong."""
    algorithm = find_algorithm(values.get("algo"))
    algo_keys = keys_of(algorithm.options_type, "algo.")
    known = [*keys_of(RunOptions), *algo_keys]
    advice = "" if is_stored(values) else _TO_INHERIT
    values = trimmed(values, known)
    _refuse_sb3_names(values, known)
    run = parse(RunOptions, values, other_keys=algo_keys)
    section = run.algo | {"_target_": absolute_name(run.algo["_target_"])}
    algo = parse(algorithm.options_type, section, "algo", keys_of(RunOptions), if_missing=advice)
    if run.data and not (run.env.id or run.env.tasks):
        run = run.model_copy(update={"env": run.env.model_copy(update={"id": NO_ENV})})
    # Against itself a policy wins as often as it loses, which would say nothing of its strength.
    opponent = {"opponent": RANDOM} if run.env.opponent == SELF else {}
    held_out = run.env.with_overrides(opponent | run.eval.env, run.env.nested_kwargs)
    eval_env = parse(EnvOptions, held_out, "eval.env")
    if run.network.memory and not algo.handles_memory:
        raise BadInput(
            f"{algo.name} cannot train a recurrent network. Give it recent frames instead, "
            "with network=auto env.frame_stack=4, or use algo=ppo."
        )
    shared = run.network.shared is True
    if run.network.critic_reads == "privileged" and (shared or not run.env.privileged):
        raise BadInput("network.critic_reads=privileged needs env.privileged and shared=false.")
    if run.resume and run.dir is None:
        raise BadInput("resume=auto needs to know where to look. Add dir=FOLDER.")
    if run.eval.stop_at is not None and not (run.eval.every and run.eval.episodes):
        raise BadInput("eval.stop_at needs periodic evaluations. Set eval.every and eval.episodes.")
    if run.eval.video and not run.eval.episodes:
        raise BadInput("eval.video films evaluations, but eval.episodes=0 turns them off.")
    if run.teacher and not algo.needs_teacher:
        raise BadInput(
            f"{algo.name} has no teacher. Imitate it with algo=distill, and start from that run "
            "with init_from."
        )
    config = Config(run, algorithm, algo, eval_env)
    _check_data(config)
    config.criterion().check(eval_env.log_keys, algo.limit(), bool(eval_env.opponent))
    refuse_past_bounds(config.stored())
    return config


def _check_data(config: Config) -> None:
    run, algo = config.run, config.algo
    if run.data and not (algo.offline or hasattr(algo, "data_share")):
        raise BadInput(
            f"{algo.name} cannot learn from data. Clone the data with algo=bc, and start from that "
            "run with init_from. Or use an off-policy algorithm, such as algo=sac."
        )
    if run.data and run.env.tasks:
        raise BadInput("A data set is of one env. Leave out data= or env.tasks.")
    if run.data and run.env.frame_padding != "reset":
        raise BadInput("A data set's stacks repeat the first frame. Set env.frame_padding=reset.")
    if run.env.id == NO_ENV and config.needs_env():
        raise BadInput(
            "Choose an env, for example env=Hopper-v5. Only an offline algorithm does without "
            "one, with eval.episodes=0."
        )


def find_algorithm(section: Any) -> type[Algorithm]:
    """Import the class that the `algo` section names in its `_target_`."""
    target = section.get("_target_") if isinstance(section, dict) else None
    if not isinstance(target, str) or not {".", ":"} & set(target) or target.endswith(".py"):
        raise BadInput("algo._target_ should name a class: my_module.MyAlgo or ./file.py:MyAlgo.")
    if (file := env_file(target)) and not file.is_file():
        raise BadInput(
            f"algo._target_ names the file {file}, which does not exist. Check the path."
        )
    algorithm: Any = find_target({"_target_": target})
    if not hasattr(algorithm, "options_type"):
        raise BadInput(f"algo._target_={target} is not an algorithm: it has no options_type.")
    return algorithm


def _refuse_sb3_names(values: Mapping[str, Any], known: list[str]) -> None:
    for key, _ in leaves(values):
        if key == "network._target_":
            raise BadInput(
                "Say what your module is for: network.actor_body._target_, "
                "network.critic_body._target_ or network.encoders.KEY._target_."
            )
        words = key.split(".")
        for depth, word in enumerate(words):
            typed = ".".join(words[: depth + 1])
            if word in (
                "kwargs",
                "encoders",
                "actor_body",
                "critic_body",
                "sampler",
                "curiosity",
                "sets",
            ):
                break  # the keys below these are the user's own
            if word in SB3_NAMES and typed not in known:
                raise BadInput(f"{typed} is Stable-Baselines3's name. Use {SB3_NAMES[word]}.")
