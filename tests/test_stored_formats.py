"""What earlier releases stored has to open whole. The files in fixtures/ never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rltrain
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.retuning import as_it_started
from rltrain.config.nesting import leaves
from rltrain.training.config import read_config
from tests.helpers import ROOT, column, info

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/expected.json"))


@pytest.mark.parametrize("fixture", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_acts_as_it_did_and_goes_on(cli, fixture):
    shutil.copytree(fixture, "run")
    assert_acts_as_it_did_and_goes_on(cli)


def test_a_stored_run_of_a_users_algorithm_and_module_goes_on(cli):
    """`gap.py` and `residual.py` are the released docs' examples, word for word."""
    shutil.copytree(FIXTURES / "format-1" / "user-code", ".", dirs_exist_ok=True)
    Path("gap-residual").rename("run")
    assert_acts_as_it_did_and_goes_on(cli, trust_code=True)


def assert_acts_as_it_did_and_goes_on(cli, trust_code=False):
    expected = json.loads(Path("run/expected.json").read_text(encoding="utf-8"))
    for checkpoint, steps in expected["policies"].items():
        policy = rltrain.load("run", checkpoint, trust_code=trust_code)
        for step in steps:
            assert policy.value(**step["inputs"]) == pytest.approx(step["value"], 1e-3, 1e-4)
            np.testing.assert_allclose(policy.act(**step["inputs"]), step["action"], atol=1e-4)
    assert json.loads(cli("ls", "run", "--json").out)[0]["status"] == "finished"
    if expected["needs"]:
        pytest.importorskip(expected["needs"])

    stored = info("run")["final_evaluation"]
    scores = json.loads(cli("eval", "run", f"episodes={stored['episodes']}", "--json").out)
    assert scores["return_mean"] == pytest.approx(stored["return_mean"], rel=1e-2)
    episodes = Path("run/episodes.csv").read_bytes()
    assert "Resuming at step 64" in cli("resume", "run", "steps=128").err
    assert Path("run/episodes.csv").read_bytes().startswith(episodes)
    assert column("run/metrics.csv", "step") == [32, 64, 96, 128]


def test_a_stored_sweep_goes_on_and_is_compared(cli):
    shutil.copytree(FIXTURES / "format-1" / "sweep", "sweep")
    assert "seed=1 has already finished" in cli("resume", "sweep", "device.threads=1").err
    assert json.loads(cli("compare", "sweep", "--json").out)[0]["runs"] == 2


def test_a_stopped_search_finishes_its_trial_and_goes_on(cli):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    shutil.copytree(FIXTURES / "format-1" / "search", "search")
    assert "Resuming at step 32" in cli("resume", "search").err
    trials = [info(folder) for folder in sorted(Path("search").glob("trial=*"))]
    assert [(trial["status"], trial["step"]) for trial in trials] == [("finished", 3200)] * 3
    assert [len(trial["resumes"]) for trial in trials] == [0, 1, 0]


def test_runs_of_every_released_preset_go_on_with_their_values():
    """If this fails, a retuned preset lacks its entry in retuning.py."""
    for line in (FIXTURES / "format-1" / "presets.jsonl").read_text(encoding="utf-8").splitlines():
        stored = json.loads(line)
        words = [f"algo={stored['algo']['name']}", "env=Pendulum-v1", f"preset={stored['preset']}"]
        config = read_config(as_it_started(Composer(words).values(words), stored, ()))
        now = dict(leaves(config.stored()))
        assert {key: now[key] for key, _ in leaves(stored)} == dict(leaves(stored))


def test_the_first_command_and_init_from_go_on_after_a_preset_is_retuned(cli):
    words = "algo=ppo", "env=Pendulum-v1", "algo.rollout_steps=4", "eval.episodes=0"
    cli(*words, "algo.squash=false", "steps=32", "dir=old")  # as the preset used to be
    assert "Resuming at step 32" in cli(*words, "steps=64", "dir=old", "resume=auto").err
    assert "cannot change" in cli("resume", "old", "algo.squash=true", expect=2).err
    cli(*words, "steps=32", "init_from=old", "dir=from_old")
    cli(*words, "steps=32", "dir=new")
    assert "squash: false" in Path("from_old/config.yaml").read_text(encoding="utf-8")
    assert "squash: true" in Path("new/config.yaml").read_text(encoding="utf-8")


def test_there_are_fixtures():
    assert len(RUNS) >= 5
