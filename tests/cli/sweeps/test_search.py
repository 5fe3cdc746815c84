"""`-m hydra/sweeper=optuna`, whose keys are those of Hydra's former Optuna plugin."""

import sys
from pathlib import Path

import pytest
import yaml

from tests.cli.sweeps.helpers import SWEEP, jobs, statuses, study
from tests.helpers import QUICK, column, info, rows, toy

pytest.importorskip("optuna")

SEARCH = *SWEEP, "hydra/sweeper=optuna"
EACH_ONCE = "hydra/sweeper/sampler=grid"


def test_a_search_survives_failed_trials_and_writes_the_highest_return(cli):
    result = cli(*SEARCH, EACH_ONCE, "env.kwargs.reward=1,3,inf", "jobs=3", expect=1)
    assert statuses(result) == ["finished", "finished", "failed"]
    assert [trial.value for trial in study().trials] == [1, 3, None]
    assert jobs()[1] == "trial=1,env.kwargs.reward=3,seed=0"
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert (best["best_params"], best["best_value"]) == ({"++env.kwargs.reward": 3}, 3)
    cli("sweep/best.yaml", "dir=again")
    assert info("again")["final_evaluation"]["return_mean"] == 3


def test_the_plugins_keys_work(cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_space", raising=False)
    Path("my_space.py").write_text(
        "def extend(config, trial):\n"
        "    low = trial.params['++env.kwargs.reward'] / 100\n"
        "    trial.suggest_float('algo.lr', low, low)\n"
    )
    Path("search.yaml").write_text(
        "hydra/sweeper: optuna\n"
        "hydra/sweeper/sampler: random\n"
        "hydra.sweeper:\n"
        "  {n_trials: 2, n_jobs: 2, direction: minimize, study_name: mine, sampler: {seed: 5},\n"
        "   custom_search_space: my_space.extend}\n"
    )
    space = "+hydra.sweeper.search_space={env.kwargs.reward:{type:float,low:1,high:2}}"
    assert "2 at a time" in cli(*SWEEP, "search.yaml", space).err
    rewards = column("sweep/trials.csv", "env.kwargs.reward")
    assert len(set(rewards)) == 2  # one seed, and yet two trials
    assert column("sweep/trials.csv", "algo.lr") == [reward / 100 for reward in rewards]
    assert study(name="mine").best_value == pytest.approx(min(rewards))


@pytest.mark.slow
def test_a_stopped_search_goes_on_to_its_number_of_trials(cli):
    Path("search.yaml").write_text(
        "hydra/sweeper: optuna\n"
        "hydra.sweeper: {n_trials: 2, params: {env.kwargs.reward: 'interval(1,2)'}}\n"
    )
    words = *SWEEP, "search.yaml", "env.kwargs.fate=stop", "steps=64"
    assert statuses(cli(*words, expect=75)) == ["stopped"]
    assert "already holds a search" in cli(*words, expect=2).err
    Path("sweep").rename("moved")
    Path("mended").touch()
    assert "comparable" in cli("resume", "moved", "steps=96", expect=2).err
    assert statuses(cli("resume", "moved")) == ["finished"] * 2
    assert statuses(cli("resume", "moved", "hydra.sweeper.n_trials=3")) == ["finished"] * 3
    assert len(jobs("moved")) == 3
    for trial in study("moved").trials:
        assert trial.value == pytest.approx(trial.params["++env.kwargs.reward"])


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "motpe", "nsgaii", "cmaes"])
def test_each_sampler_draws_trials(cli, sampler):
    if sampler == "cmaes":
        pytest.importorskip("cmaes")
    words = "env.kwargs.reward=interval(1,2)", "algo.lr=tag(log,interval(1e-4,1e-2))"
    cli(*SEARCH, *words, f"hydra/sweeper/sampler={sampler}", "hydra.sweeper.n_trials=3")
    assert len(set(column("sweep/trials.csv", "score"))) == 3


def test_a_search_ends_without_a_winner_once_too_many_trials_have_failed(cli):
    words = "env.kwargs.fate=raise", "algo.lr=interval(0.1,1)", "hydra.sweeper.max_failure_rate=0"
    result = cli(*SEARCH, *words, expect=1)
    assert statuses(result) == ["failed"]
    assert "has no exit" in result.err
    assert not Path("sweep/best.yaml").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seed=1,2"], "a key to vary"),
        (["algo.gamma=interval(0.9,2)"], "algo.gamma=2.0 should be"),
        (["algo.epochs=1,2", "eval.episodes=0"], "final return"),
        (["algo.epochs=1,2", "hydra.sweeper.n_trials=5000"], "limit is 1,000"),
        (["algo.epochs=1,2", "hydra.sweeper.storage=sqlite.db"], "kept in dir"),
        (["algo.epochs=1,2", "+hydra.sweeper.n_trails=3"], "hydra.sweeper.n_trials?"),
        (["algo.epochs=1,2", "+hydra.sweeper.sampler.sead=3"], "sead"),
        (["algo.lr=interval(0.1,1)", EACH_ONCE], "cannot cover an interval"),
    ],
)
def test_a_mistake_is_found_before_the_first_trial(cli, words, message):
    assert message in cli(*SEARCH, *words, expect=2).err
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_a_grid_whose_last_point_fails_ends_with_its_table(cli):
    words = "hydra/sweeper=optuna", EACH_ONCE, "env.kwargs.fault=step,init"
    assert statuses(cli("-m", toy("Faulty"), *QUICK, *words, "dir=s", expect=1)) == ["failed"] * 2
    assert [row["status"] for row in rows("s/trials.csv")] == ["failed"] * 2
