from pathlib import Path

import pytest

from tests.cli.sweeps.helpers import SWEEP, jobs, statuses
from tests.helpers import QUICK, info, toy

optuna = pytest.importorskip("optuna")
pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")

SEARCH = *SWEEP, "hydra/sweeper=optuna"
EACH_ONCE = "hydra/sweeper/sampler=grid"


def trials(folder):
    return optuna.load_study("rltrain", f"sqlite:///{folder}/study.db").trials


def test_a_search_survives_failed_trials_and_writes_the_highest_return(cli):
    result = cli(*SEARCH, EACH_ONCE, "env.kwargs.reward=1,3,inf", "jobs=3", expect=1)
    assert sorted(statuses(result)) == ["failed", "finished", "finished"]
    assert {trial.value for trial in trials("sweep")} == {1, 3, None}
    cli("sweep/best.yaml", "dir=again")
    assert info("again")["final_evaluation"]["return_mean"] == 3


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
    assert len(jobs("moved")) == 2
    for trial in trials("moved"):
        assert trial.value == pytest.approx(trial.params["++env.kwargs.reward"])


@pytest.mark.slow
def test_a_search_without_a_finished_trial_has_no_winner(cli):
    words = "env.kwargs.fate=raise", "algo.lr=interval(0.1,1)", "hydra.sweeper.n_trials=1"
    assert statuses(cli(*SEARCH, *words, expect=1)) == ["failed"]
    assert not Path("sweep/best.yaml").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "a key to vary"),
        (["algo.gamma=interval(0.9,2)"], "algo.gamma=2.0 should be"),
        (["seed=1,2", "eval.episodes=0"], "final return"),
        (["seed=1,2", "hydra.sweeper.n_trials=5000"], "limit is 1,000"),
    ],
)
def test_a_mistake_is_found_before_the_first_trial(cli, words, message):
    assert message in cli(*SEARCH, *words, expect=2).err
    assert list(Path().iterdir()) == []


def test_a_grid_whose_last_point_fails_ends_with_its_table(cli):
    words = "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "env.kwargs.fault=step,init"
    result = cli("-m", toy("Faulty"), *QUICK, *words, "dir=search", expect=1)
    assert result.out.count("failed") == 2
