"""Hands a worker the envs that only this process knows: those of the calling script."""

import pickle
from contextlib import ExitStack

import cloudpickle
import gymnasium as gym

from rltrain.envs.finding import find_env, is_in_process_only, lending_as
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput


def pack_definitions(options: EnvOptions) -> bytes:
    """The registrations of the bare ids in `options`, and its callable if it has no file.

    A class of the main script goes by value, since importing the script would run it again.
    """
    registered, lent = {}, {}
    for env_id in options.ids():
        found = find_env(env_id)
        if is_in_process_only(env_id):
            lent[env_id] = found
        elif env_id == found:
            registered[env_id] = gym.spec(env_id)
    try:
        return cloudpickle.dumps((registered, lent))
    except (pickle.PicklingError, TypeError) as error:
        raise BadInput(
            f"{options.name()} cannot be sent to a worker process: {error}. Define it in a file "
            "and name that, as in env=./file.py:Name, or set env.workers=0."
        ) from None


def unpack_definitions(packed: bytes, lifetime: ExitStack) -> None:
    """Make what `pack_definitions` packed known here. It comes from our own parent process."""
    try:
        registered, lent = pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise BadInput(
            f"A worker process cannot import the env: {error}. Define it in a file and name "
            "that, as in env=./file.py:Name, or set env.workers=0."
        ) from None
    gym.registry.update(registered)
    for env_id, make in lent.items():
        lifetime.enter_context(lending_as(env_id, make))
