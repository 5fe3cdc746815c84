"""Turns the errors of Hydra and OmegaConf into `BadInput`, by their types and fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from rltrain.errors import BadInput, install_hint, suggest

_EXTRAS = {  # that bring these choices
    "hydra/launcher=submitit_slurm": "slurm",
    "hydra/launcher=submitit_local": "slurm",
    "hydra/launcher=ray": "ray",
}


@contextmanager
def hydra_errors() -> Iterator[None]:
    """In here, what Hydra raises becomes a sentence of ours that starts with the key at fault."""
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        if extra := _EXTRAS.get(f"{group}={choice}"):
            hint = install_hint(extra)
            raise BadInput(f"{group}={choice} needs the {extra} extra. {hint}") from None
        if not error.options:
            raise BadInput(_first_line(error)) from None
        choice = unquote(choice)
        raise BadInput(f"Unknown {group} {choice}. {suggest(choice, error.options)}") from None
    except BadInput:
        raise
    except RecursionError:
        raise BadInput("The config nests too deeply. Write its values out.") from None
    except (HydraException, OmegaConfBaseException, AssertionError, ValueError) as error:
        raise BadInput(_explained(error)) from None


def _explained(error: BaseException) -> str:
    for each in (error, error.__cause__):
        if isinstance(each, OmegaConfBaseException) and each.full_key:
            return f"Cannot use {each.full_key}: {_first_line(each)}"
    cause = f" ({_first_line(error.__cause__)})" if error.__cause__ else ""
    return f"{_first_line(error)}{cause}".strip()


def _first_line(error: BaseException) -> str:
    """The other lines describe Hydra's own objects."""
    return str(error).strip().partition("\n")[0]
