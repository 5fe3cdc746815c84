import functools
from contextlib import ExitStack
from dataclasses import replace

import pytest

from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.training.build import build as build_run
from tests.helpers import compose, small
from tests.simulated_gpu.cases import CASES


@functools.cache
def _config_of(name):
    return compose(
        *small(*CASES[name]), "device.precision=fp32", "eval.episodes=0", "env.workers=0"
    )


@pytest.fixture
def build_case(tmp_path):
    """Builds a row of `CASES` on two devices. Its config is composed once, which saves time."""
    with ExitStack() as cleanup:

        def build(name, training, inference):
            run = _config_of(name).run
            device = run.device.model_copy(update={"training": training, "inference": inference})
            config = replace(_config_of(name), run=run.model_copy(update={"device": device}))
            return build_run(config, RunFolder(tmp_path), Terminal(), cleanup, {})

        yield build
