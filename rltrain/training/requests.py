"""From a command's values to a request for the runner, given the run's folder and `init_from`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from rltrain.config.migrations import for_lost_config
from rltrain.config.nesting import merged
from rltrain.config.user_overrides import UserOverrides
from rltrain.envs.spec import env_file, env_name, names_atari
from rltrain.errors import BadInput
from rltrain.networks.actor import Architecture
from rltrain.policy.files import read_outline
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import how_to_mend, read_stored_config
from rltrain.training.config import Config, find_algorithm, read_config
from rltrain.training.runner import Request

_ACTOR_KEYS = {
    *("hidden", "activation", "encoder", "cnn_features", "cnn_layers"),
    *("item_features", "item_layers"),
    *("memory", "memory_size", "memory_layers", "memory_projection"),
    *("start_flag", "previous_action", "previous_reward"),
}
_HOLDING = ("actor_wait", "anchor", "warmup_steps")  # each keeps the actor as it is, for a time
_LONGEST_WAIT = 10_000  # steps, or a fifth of a shorter run
_TEMPERATURE = 0.01  # at SAC's usual values, entropy would outweigh all that the policy knows
# At least these. New critics otherwise see a few steps ahead, and favour a lunge before a fall.
_FORESIGHT = {"n_step": 5, "tau": 0.02}


def make_request(
    values: dict[str, Any],
    words: Sequence[str],
    typed_keys: Collection[str],
    chosen: UserOverrides | None = None,
) -> Request:
    """Validate the `values` that the command `words` has composed.

    What is not `chosen` by the user gives way to the run that is resumed, or to the networks of
    `init_from`. Without `chosen`, all values stand.
    """
    folder = RunFolder(Path(str(values.get("dir"))).expanduser())
    resumes = values.get("resume") == "auto" and values.get("dir") and folder.holds_run()
    if resumes and (stored := read_stored_config(folder)):
        before = _stored_config(_with_moved_class(stored, values), folder)
        values = chosen.over(stored, values) if chosen else values
        values = _with_workdir(values, before.run.env.workdir)
        return Request(read_config(values), words, typed_keys, before)
    if resumes and chosen and any(folder.path.glob("checkpoints/*.pt")):
        values = for_lost_config(values, chosen.holds)
    config = read_config(values)
    if not (resumes or config.run.env.is_stock()):
        config = read_config(values := _with_workdir(values, str(Path.cwd())))
    if chosen and config.run.init_from:
        config = read_config(merged(values, inherited(config, chosen)))
    return Request(config, words, typed_keys, config if resumes else None)


def _with_workdir(values: dict[str, Any], folder: str | None) -> dict[str, Any]:
    """The values, with `folder` for an `env.workdir` of null."""
    is_null = isinstance(values.get("env"), dict) and not values["env"].get("workdir")
    return merged(values, {"env": {"workdir": folder}}) if is_null else values


def _stored_config(stored: dict[str, Any], folder: RunFolder) -> Config:
    find_algorithm(stored["algo"])  # a missing module is no fault of the file
    try:
        return read_config(stored)
    except BadInput as error:
        file = folder.shown / "config.yaml"
        raise BadInput(f"In {file}: {error}\n{how_to_mend(folder)}") from None


def _with_moved_class(stored: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """The algorithm's file may have moved, and then only the command knows where it is."""
    was, now = (str(each["algo"].get("_target_")) for each in (stored, values))
    moved = env_file(was) and env_file(now) and env_name(was) == env_name(now)
    return merged(stored, {"algo": {"_target_": now}}) if moved else stored


def inherited(config: Config, chosen: UserOverrides) -> dict[str, Any]:
    """The `env`, `network` and `algo` keys with which the weights fit, and are not lost at once."""
    source, origin = read_outline(Path(str(config.run.init_from)))
    keys = config.algo.model_dump()
    network, algo = source.network.model_dump(include=_ACTOR_KEYS), dict[str, Any]()
    if (source.network.layer_norm is True) != (config.run.network.layer_norm is True):
        network["layer_norm"] = source.network.layer_norm is True
    is_akin = _is_akin(source, keys)
    if is_akin:
        network["critic_hidden"] = source.network.critic_hidden
    if is_akin and "imported" in origin:
        network["shared"] = source.network.shared
        if source.ensemble:
            algo["critic"] = keys["critic"] | {"count": source.ensemble.count}
            if source.ensemble.quantiles and keys["critic"].get("quantiles"):
                algo["critic"] |= source.ensemble.model_dump(include={"quantiles", "dropped"})
    algo["normalize_obs"] = source.normalizer is not None
    if source.head.kind not in ("categorical", "greedy"):
        algo["squash"] = source.head.kind != "gaussian"
    is_foreign = (
        not is_akin or "imported" in origin or origin.get("offline") or "distilled" in origin
    )
    if (
        is_foreign
        and not (config.algo.offline or config.run.teacher)
        and source.head.kind != "greedy"
    ):
        algo["actor_wait"] = min(_LONGEST_WAIT, config.run.steps // 5)
        algo["warmup_steps"] = 0  # random actions would teach the critics about other states
        algo["temperature"] = origin.get("imported", {}).get("temperature") or _TEMPERATURE
        if not (is_akin and "imported" in origin):  # whose critics have learned in the env
            algo["anchor"] = True
            algo |= {key: max(keys[key], least) for key, least in _FORESIGHT.items() if key in keys}
    network = {key: x for key, x in network.items() if not chosen.holds("network", key)}
    algo = {key: x for key, x in algo.items() if key in keys and not chosen.holds("algo", key)}
    if source.normalizer:
        shaping = None if "imported" in origin else {"center", "images", "clip"}
        algo["obs_normalizer"] = own = {
            key: x
            for key, x in source.normalizer.model_dump(include=shaping).items()
            if not chosen.holds("algo", "obs_normalizer", key)
        }
        # New statistics would change the actions of an actor that is meant to stand still.
        is_held = any(map((keys | algo).get, _HOLDING))
        if is_held and not (keys["obs_normalizer"] | own)["freeze_after"]:
            own["freeze_after"] = 1
    env = _env_keys(origin.get("env", {}), config, chosen)
    return {"env": env, "network": network, "algo": algo}


def _env_keys(stored: Mapping[str, Any], config: Config, chosen: UserOverrides) -> dict[str, Any]:
    """Those that change what the policy sees or does, although the env's spaces stay the same."""
    keys = ["action_scale", "action_of", "sets", "max_items"]
    keys += ["frame_padding"] if config.run.env.frame_stack else []
    env = {key: stored[key] for key in keys if key in stored and not chosen.holds("env", key)}
    if (skip := stored.get("kwargs", {}).get("sb3_frame_skip")) and names_atari(config.run.env.id):
        env["kwargs"] = {"sb3_frame_skip": skip} | config.run.env.kwargs
    return env


def _is_akin(source: Architecture, keys: Mapping[str, Any]) -> bool:
    """Whether the algorithm with these keys has critics like those of `source`."""
    if (source.ensemble is not None) != ("critic" in keys):
        return False
    return source.ensemble is None or (source.head.kind == "deterministic") == ("noise" in keys)
