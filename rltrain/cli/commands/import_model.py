"""`rltrain import MODEL.zip env=NAME [KEY=VALUE...]`."""

import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

from rltrain.cli.arguments import FlagParser
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.overrides import nested_values, split
from rltrain.config.nesting import is_under
from rltrain.config.options import Options, parse
from rltrain.envs.making import make_envs
from rltrain.envs.single import env_makers
from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.policy.files import snapshot
from rltrain.policy.sb3.archive import Archive, read_archive
from rltrain.policy.sb3.converting import convert
from rltrain.policy.sb3.vec_normalize import VecNormalize
from rltrain.runs.terminal import Terminal
from rltrain.runtime.storage import save_tensors
from rltrain.runtime.transfer import HOST
from rltrain.system.console import quoted, show
from rltrain.training.config import Config, read_config

HELP = """\
rltrain import MODEL.zip env=NAME [KEY=VALUE...]

Converts a Stable-Baselines3 model into a policy file, for eval, export, record and init_from.

  rltrain import model.zip env=CartPole-v1 out=policy.pt
  rltrain import model.zip env=Hopper-v5 normalizer=vecnormalize.pkl trust_code=true

  env=NAME, env.KEY=X  the env that it was trained on
  out=FILE             by default beside the model
  normalizer=FILE      the statistics of its VecNormalize
  trust_code=true      allows reading those: they are a pickle, which can run any code"""

_USAGE = "rltrain import model.zip env=CartPole-v1 out=policy.pt"


class ImportCommand(Options):
    """The command's keys, beside those of the `env` section."""

    out: str | None = None  # by default beside the model
    normalizer: str | None = None
    trust_code: bool = False


def main(words: Sequence[str]) -> int:
    """Convert a Stable-Baselines3 model into a policy file, and return the exit status."""
    given = FlagParser(words[0]).read(words[1:]).words
    env_words = [word for word in given[1:] if is_under(split(word)[0], "env")]
    if not any(split(word)[0] in ("env", "env.id") for word in env_words):
        raise BadInput(f"Name a Stable-Baselines3 model, and the env it was trained on: {_USAGE}")
    command = parse(ImportCommand, nested_values([w for w in given[1:] if w not in env_words]))
    source = Path(given[0]).expanduser()
    archive, terminal = read_archive(source), Terminal()
    out = _destination(source, command)
    archive.check_convertible()
    if command.normalizer and not command.trust_code:
        raise BadInput(
            f"normalizer={command.normalizer} is a pickle, and reading one can run any code. "
            "If you trust it, add trust_code=true."
        )
    normalizer = VecNormalize(Path(command.normalizer).expanduser()) if command.normalizer else None
    config = _config(env_words)
    with redirect_stdout(sys.stderr):  # an env's prints are not results
        model = _model(archive, config, normalizer, terminal)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(out, "policy", snapshot(model, _origin(archive, config)))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}. Choose another out=.") from None
    if normalizer is None and archive.seems_normalized():
        terminal.notify(
            f"{source} seems to have been trained under VecNormalize, and will act badly without "
            "its statistics. Import it again with normalizer=vecnormalize.pkl trust_code=true."
        )
    spaces = f"{model.architecture.observations} to {model.architecture.actions}"
    show(f"Wrote {out}: a policy of {archive.family()}, from {spaces}.")
    show(f"Next:\n  rltrain eval {quoted(str(out))}")
    return 0


def _destination(source: Path, command: ImportCommand) -> Path:
    out = Path(command.out).expanduser() if command.out else source.with_suffix(".pt")
    if out.suffix != ".pt":
        raise BadInput(f"out={command.out} should end in .pt.")
    if out.exists():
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


def _model(
    archive: Archive, config: Config, normalizer: VecNormalize | None, terminal: Terminal
) -> Model:
    env = config.run.env.model_copy(update={"num_envs": 1, "workers": 0})
    with closing(make_envs(env, HOST, notify=terminal.notify)) as envs:
        model = convert(archive, envs.observations, envs.actions, config.run.network, normalizer)
    if env_makers(env)[0].atari:
        terminal.notify("Atari's frames come from ale-py here, and may differ from AtariWrapper's.")
    elif (env.frame_stack or 1) > 1:
        terminal.notify(
            "At an episode's start, env.frame_stack repeats the first frame where VecFrameStack "
            "has zeros, so the first actions may differ."
        )
    return model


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
        "imported": {"algorithm": archive.family(), "temperature": archive.temperature},
    }
