"""What the commands that play a policy or a controller share: their keys, and its env."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self

import yaml

from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.overrides import nested_values
from rltrain.collecting.playing import Entrant
from rltrain.config.limits import refuse_past_bounds
from rltrain.config.nesting import leaves, mapped
from rltrain.config.options import Count, Natural, Options, parse
from rltrain.config.references import is_reference
from rltrain.envs.spec import EnvOptions, is_controller, is_scripted, player_name
from rltrain.errors import BadInput
from rltrain.policy.controllers import find_controller
from rltrain.policy.trained import Policy, load
from rltrain.runtime.seeds import Seeds
from rltrain.training.offline import architecture_in


class _OfTheFile:
    """A reference that the policy file holds, as opposed to one that was typed."""

    def __init__(self, text: str) -> None:
        self.text = text


@dataclass(frozen=True)
class Subject:
    """An entrant, with the env that it is to play and the `origin` that gives the defaults."""

    entrant: Entrant
    env: EnvOptions
    origin: Mapping[str, Any]

    def played_by(self, entrant: Entrant) -> "Subject":
        """The same env and defaults, for another entrant."""
        return replace(self, entrant=entrant)


def scripted_entrant(name: str) -> Entrant:
    """`random` or a controller. It is imported now, before an env changes the working directory."""
    if is_controller(name):
        find_controller(name)
    return Entrant(player_name(name))


class PlayOptions(Options):
    """The keys that `eval`, `record` and `match` share."""

    checkpoint: str | None = None
    deterministic: bool | None = None  # by default as in the run's evaluations
    seed: Natural | None = None  # by default the run's, which repeats its final evaluation
    length_cap: Count | None = None
    trust_code: bool = False
    env: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    @classmethod
    def read(cls, words: Iterable[str], **further: Any) -> Self:
        """Validate a command's `key=value` words."""
        words = [f"env.id={_env_id(w[4:])}" if w.startswith("env=") else w for w in words]
        options = parse(cls, nested_values(words) | further)
        refuse_past_bounds(options.model_dump(), section="eval")
        return options

    def subject(self, name: str, beside: Subject | None = None) -> Subject:
        """A run, a policy file, a controller or `random`.

        The last two play as the policy `beside` them does, or else in the env that was typed.
        """
        if not is_scripted(name):
            return self.policy_subject(Path(name).expanduser())
        entrant = scripted_entrant(name)
        if beside:
            return beside.played_by(entrant)
        if not self.env.keys() & {"id", "tasks"}:
            raise BadInput(f"Say where {name} is to play, for example: env=Pendulum-v1")
        origin = _default_origin()
        stored = parse(EnvOptions, origin["env"])
        return Subject(entrant, parse(EnvOptions, stored.with_overrides(self.env), "env"), origin)

    def policy_subject(self, path: Path) -> Subject:
        """A run's config names code anyway, so a run is trusted."""
        trusted = self.trust_code or path.is_dir()
        policy = load(path, self.checkpoint, trust_code=trusted)
        env = env_of(policy, self.env, trusted)
        needs = architecture_in(env, policy.model.architecture, policy.origin)
        return Subject(Entrant(str(path), policy.model, needs), env, policy.origin)

    def refuse_keys_for_policies(self, names: Sequence[str]) -> None:
        """Raise `BadInput` for a key that has no effect, because none of `names` is a policy."""
        unused = self.model_fields_set & {"checkpoint", "deterministic"}
        if unused and all(map(is_scripted, names)):
            raise BadInput(f"{min(unused)} is for a trained policy, not {names[0]}. Leave it out.")

    def with_defaults(self, origin: Mapping[str, Any]) -> tuple[Seeds, bool, int]:
        """The seeds, `deterministic` and `length_cap`, each by default as in the policy's run."""
        own = {**origin, **self.model_dump(exclude_none=True)}
        return Seeds(own["seed"]), own["deterministic"], own["length_cap"]


def _default_origin() -> dict[str, Any]:
    """That of a run with no preset and no env yet."""
    composer = Composer(words := ["preset=none"])
    values = composer.plain(composer.compose(words), needs_env=False)
    env, length_cap = values["env"] | values["eval"]["env"], values["eval"]["length_cap"]
    own = {"seed": values["seed"], "env": env, "length_cap": length_cap}
    return own | {"deterministic": True, "constraint": None}


def env_of(policy: Policy, changes: dict[str, Any], trusted: bool) -> EnvOptions:
    """The policy's env with the typed `changes`. Code that only its file names needs trust."""
    stored = parse(EnvOptions, policy.origin["env"])
    env = parse(EnvOptions, stored.with_overrides(changes), "env")
    typed = parse(EnvOptions, env.model_dump() | {"id": None, "tasks": []} | changes, "env")
    named_by_file = set(env.ids()) - {typed.id, *(task.id for task in typed.tasks)}
    code = sorted(name for name in named_by_file if ":" in name)
    code += [] if "wrappers" in changes else [call["_target_"] for call in env.wrappers]
    opponent = None if "opponent" in changes else env.opponent
    if opponent and (is_controller(opponent) or Path(opponent).is_dir()):  # a run may name code
        code.append(opponent)
    if code and not trusted:
        raise BadInput(
            f"The policy's env needs {code[0]}, which is code that a policy file alone may not "
            "run. If you trust it, add trust_code=true, or name it yourself, as with env=, "
            "env.tasks= or env.opponent=."
        )
    if not trusted:
        _refuse_references(stored, changes)
    return env.model_copy(update={"workdir": None}) if _means_here(changes) else env


def _refuse_references(stored: EnvOptions, changes: dict[str, Any]) -> None:
    """A stranger's file could hand any of our variables to an env that sends it somewhere."""

    def mark(key: str, value: Any) -> Any:
        return _OfTheFile(value) if is_reference(key, value) else value

    def refuse(key: str, value: Any) -> None:
        if isinstance(value, _OfTheFile):
            raise BadInput(
                f"The policy's {key} is {value.text}, and a policy file alone may not read a "
                "variable. If you trust it, add trust_code=true, or give that key a value."
            )

    marked = parse(EnvOptions, mapped(stored.model_dump(), mark, "env"))
    for spec in parse(EnvOptions, marked.with_overrides(changes), "env").specs():
        mapped({"kwargs": spec.kwargs, "wrappers": spec.wrappers}, refuse, "env")


def _means_here(typed: dict[str, Any]) -> bool:
    """Whether the command names an env or a file from the current folder, not from the run's."""
    texts = [value for _, value in leaves(typed) if isinstance(value, str)]
    names_a_file = any(map(os.path.exists, filterfalse(os.path.isabs, texts)))
    return "workdir" not in typed and (names_a_file or bool(typed.keys() & {"id", "tasks"}))


def _env_id(name: str) -> str:
    """A shipped YAML may stand for another id."""
    for file in resources.files("rltrain.configs").joinpath("env").iterdir():
        if file.name == f"{name}.yaml":
            return yaml.safe_load(file.read_text(encoding="utf-8"))["id"]
    return name
