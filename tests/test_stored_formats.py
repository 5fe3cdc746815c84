"""What earlier releases stored has to open whole. The files in fixtures/ never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rltrain
from tests.helpers import ROOT, column, info

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/expected.json"))


@pytest.mark.parametrize("fixture", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_acts_as_it_did_and_goes_on(cli, fixture):
    shutil.copytree(fixture, "run")
    expected = json.loads(Path("run/expected.json").read_text(encoding="utf-8"))
    for checkpoint, steps in expected["policies"].items():
        policy = rltrain.load("run", checkpoint)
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


def test_there_are_fixtures():
    assert len(RUNS) >= 5
