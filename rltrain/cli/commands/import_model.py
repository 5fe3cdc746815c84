"""`rltrain import MODEL.zip env=NAME [KEY=VALUE...]`."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium as gym

from rltrain.cli.arguments import read_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.overrides import nested_values, split
from rltrain.config.nesting import is_under
from rltrain.config.options import Options, parse
from rltrain.envs.making import make_envs
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvOptions, env_name
from rltrain.errors import BadInput
from rltrain.policy.files import snapshot
from rltrain.policy.sb3.archive import Archive, read_archive
from rltrain.policy.sb3.converting import convert
from rltrain.policy.sb3.finding import find_normalizer
from rltrain.policy.sb3.spaces import views_of
from rltrain.policy.sb3.vec_normalize import VecNormalize
from rltrain.runs.terminal import Terminal
from rltrain.runtime.storage import save_tensors
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import Observations
from rltrain.system.console import quoted, show
from rltrain.training.config import Config, read_config

HELP = """\
rltrain import MODEL.zip env=NAME [KEY=VALUE...]

Converts a Stable-Baselines3 model into a policy file, for eval, export, record and init_from.

  rltrain import model.zip env=CartPole-v1 out=policy.pt
  rltrain import model.zip env=Hopper-v5 normalizer=stats.pkl

  env=NAME, env.KEY=X  the env that it was trained on
  out=FILE             by default beside the model
  normalizer=FILE      the statistics of its VecNormalize, or none; by default looked for

No code that the model or its statistics hold is run, so trust_code=true is not needed."""

_USAGE = "rltrain import model.zip env=CartPole-v1 out=policy.pt"
_SB3_FRAME_SKIP = 4


class ImportCommand(Options):
    """The command's keys, beside those of the `env` section."""

    out: str | None = None  # by default beside the model
    normalizer: str | None = None
    trust_code: bool = False  # nothing here needs trust


def main(words: Sequence[str]) -> int:
    given = read_flags(words).words
    env_words = [word for word in given[1:] if is_under(split(word)[0], "env")]
    if not any(split(word)[0] in ("env", "env.id") for word in env_words):
        raise BadInput(f"Name a Stable-Baselines3 model, and the env it was trained on: {_USAGE}")
    command = parse(ImportCommand, nested_values([w for w in given[1:] if w not in env_words]))
    source = Path(given[0]).expanduser()
    archive, terminal = read_archive(source), Terminal()
    out = _destination(source, command)
    archive.check_convertible()
    normalizer = find_normalizer(archive, command.normalizer)
    config = _config(env_words)
    env = config.run.env.model_copy(update={"num_envs": 1, "workers": 0})
    # An env's prints are not results.
    with redirect_stdout(sys.stderr), closing(make_envs(env, HOST, (), terminal.notify)) as envs:
        model = convert(archive, envs.observations, envs.actions, config.run.network, normalizer)
    origin = _origin(archive, config)
    if origin["atari"]:
        origin["env"]["kwargs"] = _atari_kwargs(env, terminal)
    elif "env.frame_padding" not in (split(word)[0] for word in env_words):
        origin["env"]["frame_padding"] = _padding(archive, envs.observations, normalizer)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(out, "policy", snapshot(model, origin))
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}. Choose another out=.") from None
    spaces = f"{model.architecture.observations} to {model.architecture.actions}"
    show(f"Wrote {out}: a policy of {archive.algorithm()}, from {spaces}.")
    if normalizer:
        show(f"It holds the statistics of {normalizer.path}.")
    show(f"Next:\n  rltrain eval {quoted(str(out))}")
    return 0


def _destination(source: Path, command: ImportCommand) -> Path:
    out = Path(command.out).expanduser() if command.out else source.with_suffix(".pt")
    if out.suffix != ".pt":
        raise BadInput(f"out={command.out} should end in .pt.")
    if os.path.lexists(out):
        raise BadInput(f"{out} exists already. Remove it, or choose another out=.")
    return out


def _config(env_words: list[str]) -> Config:
    """The defaults of a run on that env. Their policies know no action masks."""
    words = ["preset=none", "env.action_mask=false", *env_words]
    composer = Composer(words)
    config = read_config(composer.values(composer.read([], words, sweeping=False)))
    if config.run.env.tasks or config.run.env.privileged:
        raise BadInput("An imported model has no env.tasks or env.privileged. Leave them out.")
    return config


def _atari_kwargs(env: EnvOptions, terminal: Terminal) -> dict[str, Any]:
    """Those with which the game plays as under `make_atari_env`."""
    kwargs = {"sb3_frame_skip": _SB3_FRAME_SKIP} | env.kwargs
    own_skip = gym.spec(env_name(str(env.id))).kwargs["frameskip"]
    if own_skip != 1 and not env.kwargs.keys() & {"frameskip", "sb3_frame_skip"}:
        terminal.notify(
            f"{env.id} skips frames itself, and AtariWrapper repeats each of its steps "
            f"{_SB3_FRAME_SKIP} times. So does this policy's env. If the model was trained "
            "otherwise, import it with env.kwargs.frameskip=1 or env.kwargs.sb3_frame_skip=1."
        )
    return kwargs


def _padding(archive: Archive, observations: Observations, normalizer: VecNormalize | None) -> Any:
    """The `env.frame_padding` with which the model sees what it did at an episode's start."""
    if not any(view.pads_with_zeros for view in views_of(archive, observations).values()):
        return "reset"
    return (normalizer and normalizer.padding(observations)) or "zero"


def _origin(archive: Archive, config: Config) -> dict[str, Any]:
    return {
        "step": int(archive.settings.get("num_timesteps") or 0),
        "evaluation": None,
        "seed": config.run.seed,
        "env": config.eval_env.model_dump(),
        "atari": env_makers(config.run.env)[0].atari,
        "length_cap": config.run.eval.length_cap,
        "deterministic": True,
        "constraint": None,
        "imported": {"algorithm": archive.algorithm(), "temperature": archive.temperature},
    }
