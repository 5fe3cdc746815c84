"""Keeps MuJoCo from leaving a MUJOCO_LOG.TXT in the working directory."""

import sys


def print_mujoco_warnings() -> None:
    """If MuJoCo is loaded and nobody else handles its warnings, send them to standard error."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda text: print(f"MuJoCo: {text}", file=sys.stderr))
