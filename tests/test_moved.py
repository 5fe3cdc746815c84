import importlib
import pkgutil

import pytest

from rltrain.moved import MOVED


@pytest.mark.parametrize("old", sorted(set(MOVED) - {"cli.sweeps.preload"}))  # it runs on import
def test_an_old_path_gives_the_same_object_as_the_new(old):
    if old == "cli.sweeps.search":  # it has always needed that extra
        pytest.importorskip("optuna")
    new = pkgutil.resolve_name(f"rltrain.{MOVED[old]}")
    assert pkgutil.resolve_name(f"rltrain.{old}") is new


def test_old_paths_work_in_import_statements():
    from rltrain.trainer import Trainer

    from rltrain.config import Config
    from rltrain.envs import spaces

    assert Config.__module__ == "rltrain.training.config"
    assert spaces.__name__ == "rltrain.spaces.observations"
    assert Trainer.__module__ == "rltrain.training.trainer"


def test_a_path_that_never_existed_is_still_an_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rltrain.envs.nothing")
    with pytest.raises(AttributeError, match="nothing"):
        _ = importlib.import_module("rltrain.config").nothing
