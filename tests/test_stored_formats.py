"""What rltrain has stored has to open whole. The files in fixtures/ never change.

Each folder there is named after the version of its runs' configs.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import rltrain
from rltrain.config.migrations import ADDED_KEYS, upgraded
from rltrain.config.nesting import is_under, leaves
from rltrain.envs.spec import EnvOptions
from rltrain.training.config import read_config
from tests.helpers import ROOT, column, compose, info, rows

FIXTURES = ROOT / "tests" / "fixtures"
# For each stored run, what `rltrain resume RUN steps=128` gave at 99bb949, or for a later format at
# the commit that wrote it: whether that was exact, and the values for the inputs in expected.json.
RESUMED = json.loads((FIXTURES / "resumed.json").read_text(encoding="utf-8"))
RUNS = sorted(path.parent for path in FIXTURES.glob("format-?/*/expected.json"))


@pytest.mark.parametrize("fixture", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_acts_as_it_did_and_goes_on(cli, fixture):
    shutil.copytree(fixture, "run")
    assert_acts_as_it_did_and_goes_on(cli, fixture)


def with_its_files(name):
    """Copy a stored run to `run`, and beside it the files that it names."""
    fixture = FIXTURES / name
    shutil.copytree(fixture.parent, ".", dirs_exist_ok=True)
    Path(fixture.name).rename("run")
    return fixture


def test_a_stored_run_of_a_users_algorithm_and_module_goes_on(cli):
    """`gap.py` and `residual.py` are the released docs' examples, word for word."""
    fixture = with_its_files("format-1/user-code/gap-residual")
    assert_acts_as_it_did_and_goes_on(cli, fixture, trust_code=True)


def test_a_stored_run_with_hindsight_and_priorities_goes_on(cli):
    assert_acts_as_it_did_and_goes_on(cli, with_its_files("format-2/user-files/sac-hindsight"))


def test_a_stored_offline_run_goes_on_with_its_moved_data(cli):
    fixture = with_its_files("format-2/user-files/iql-offline")
    assert_acts_as_it_did_and_goes_on(cli, fixture, "data=pendulum.npz")


def test_a_stored_self_play_run_goes_on_with_its_pool(cli):
    fixture = with_its_files("format-2/user-files/ppo-self-play")
    for snapshot in ("000000000000.pt", "000000000032.pt"):
        policy = rltrain.load(f"run/snapshots/{snapshot}")
        assert policy.act([0, 0], agent="player_0") in (0, 1)
    assert_acts_as_it_did_and_goes_on(cli, fixture)
    assert [int(file.stem) for file in sorted(Path("run/snapshots").iterdir())] == [0, 96]


def test_a_stored_run_with_a_set_and_curiosity_goes_on(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "shop", raising=False)  # another test has such a module
    assert_acts_as_it_did_and_goes_on(cli, with_its_files("format-6/user-files/ppo-sets"))


def test_a_stored_tracked_run_goes_on_in_the_same_tracker_run(cli):
    fixture = with_its_files("format-2/user-files/ppo-tracked")
    assert json.loads(cli("compare", "run", "curve=longer", "--json").out)[0]["scores"] == [13.5]
    assert_acts_as_it_did_and_goes_on(cli, fixture)
    sent = Path("run/metrics.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(line)["step"] for line in sent] == [32, 64, 96, 128]
    before, after = (
        json.loads(Path(run, "trackers.json").read_bytes()) for run in (fixture, "run")
    )
    assert after["id"] == before["id"]


def assert_acts_as_it_did_and_goes_on(cli, fixture, *words, trust_code=False):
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
    here = ["env.workdir=."] * ("user-files" in fixture.parts)  # they were made in another folder
    scores = json.loads(cli("eval", "run", f"episodes={stored['episodes']}", *here, "--json").out)
    assert scores["return_mean"] == pytest.approx(stored["return_mean"], rel=1e-2)
    episodes = rows("run/episodes.csv")
    assert "Resuming at step 64" in cli("resume", "run", "steps=128", *here, *words).err
    kept = rows("run/episodes.csv")[: len(episodes)]  # they may have gained a column
    assert [{name: row[name] for name in episodes[0]} for row in kept] == episodes
    assert column("run/metrics.csv", "step") == [32, 64, 96, 128]
    resumed = RESUMED[fixture.relative_to(FIXTURES).as_posix()]
    assert info("run")["resumes"][-1]["exact"] == resumed["exact"]
    policy = rltrain.load("run", trust_code=trust_code)
    values = [policy.value(**step["inputs"]) for step in expected["policies"]["last"]]
    assert values == pytest.approx(resumed["values"], 1e-2, 1e-3)


def test_a_stored_sweep_goes_on_and_is_compared(cli):
    shutil.copytree(FIXTURES / "format-1" / "sweep", "sweep")
    assert "seed=1 has already finished" in cli("resume", "sweep", "device.threads=1").err
    assert json.loads(cli("compare", "sweep", "--json").out)[0]["runs"] == 2


def test_a_stopped_search_finishes_its_trial_and_goes_on(cli):
    pytest.importorskip("optuna")
    shutil.copytree(FIXTURES / "format-1" / "search", "search")
    assert "Resuming at step 32" in cli("resume", "search").err
    trials = [info(folder) for folder in sorted(Path("search").glob("trial=*"))]
    assert [(trial["status"], trial["step"]) for trial in trials] == [("finished", 3200)] * 3
    assert [len(trial["resumes"]) for trial in trials] == [0, 1, 0]
    assert trials[1]["resumes"][0]["changes"] == {}
    assert column("search/trials.csv", "algo.lr")[:2] == [
        0.00014532031499366342,
        0.0064720622579936575,
    ]
    assert column("search/trials.csv", "score") == [
        trial["final_evaluation"]["return_mean"] for trial in trials
    ]
    old_study = FIXTURES / "format-1" / "search" / "study.db"
    assert Path("search/study.db").read_bytes() == old_study.read_bytes()


def test_a_stopped_search_with_a_journal_goes_on(cli):
    pytest.importorskip("optuna")
    shutil.copytree(FIXTURES / "format-2" / "search", "search")
    assert "Resuming at step 704" in cli("resume", "search").err
    trials = [info(folder) for folder in sorted(Path("search").glob("trial=*"))]
    assert [(trial["status"], trial["step"]) for trial in trials] == [("finished", 1600)] * 3
    assert [[each["exact"] for each in trial["resumes"]] for trial in trials] == [[], [True], []]
    drawn_by_the_release = [0.0012520653814999472, 0.0006824078427098838]
    assert column("search/trials.csv", "algo.lr")[:2] == drawn_by_the_release
    assert column("search/trials.csv", "score") == [
        trial["final_evaluation"]["return_mean"] for trial in trials
    ]


def released_configs():
    lines = (FIXTURES / "format-1" / "presets.jsonl").read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines))


def test_every_key_since_the_release_has_its_old_value():
    """If this fails, add the key to ADDED_KEYS in rltrain/config/migrations.py."""
    configs = {stored["algo"]["name"]: stored for stored in released_configs()}
    assert len(configs) == 7
    for algo, stored in configs.items():
        today = compose(f"algo={algo}", "env=Pendulum-v1", "preset=none").stored()
        old = [key.removesuffix(".start") for key, _ in leaves(stored)]
        covered = [*old, *ADDED_KEYS, "config_version"]
        assert [key for key, _ in leaves(today) if not is_under(key, *covered)] == []


def test_runs_of_every_released_preset_keep_their_values():
    for stored in released_configs():
        now = dict(leaves(read_config(upgraded(stored)).stored()))
        assert {key: now[key] for key, _ in leaves(stored)} == dict(leaves(stored))


def test_a_stored_job_that_never_started_runs_with_its_values(cli):
    shutil.copytree(FIXTURES / "format-1" / "sweep", "sweep")
    words = "-m", "env=CartPole-v1", "seed=1,2", "dir=sweep", "resume=auto"  # the rest is stored
    assert "seed=1 has already finished" in cli(*words).err
    assert info("sweep/seed=2")["step"] == 64


def test_an_old_policy_is_upgraded_as_it_is_loaded():
    policy = rltrain.load(FIXTURES / "format-1" / "sac-tasks")
    env = EnvOptions(**policy.origin["env"])
    assert (env.seed_bits, env.force_trial, env.adapt_same_step) == (32, True, False)
    policy.save("copy.pt")
    assert rltrain.load("copy.pt").origin == policy.origin


def test_there_are_fixtures():
    assert len(RUNS) >= 9
