"""What goes wrong around a search must not decide it."""

from multiprocessing import Pipe
from pathlib import Path

import pytest
import yaml

from rltrain.envs.vector import worker
from tests.cli.sweeps.helpers import TUNE, WITNESS
from tests.helpers import rows

optuna = pytest.importorskip("optuna")
GRID = *TUNE, "hydra/sweeper/sampler=grid", "prune=false"


def statuses():
    return [row["status"] for row in rows("sweep/trials.csv")]


def test_a_full_disk_stops_the_search_and_costs_no_trial(cli):
    words = *GRID, "env.kwargs.fate=fill", "env.kwargs.reward=1,2", "reruns=0"
    assert "Make room, and go on with: rltrain resume sweep" in cli(*words, expect=1).err
    assert statuses() == ["unfinished"]
    Path("mended").touch()
    cli("resume", "sweep")
    assert statuses() == ["finished", "finished"]


@pytest.mark.parametrize(
    ("metric", "first"), [("height", "nan"), ("episode/height", "inf"), ("height", "0")]
)
def test_a_trial_without_a_score_fails_alone(cli, metric, first):
    env = WITNESS.replace("Witness", "Climber"), f"env.kwargs.height={first},2"
    result = cli(*GRID, *env, "env.log_keys=[height]", f"metric={metric}", "reruns=0", expect=1)
    assert statuses() == ["failed", "finished"]
    assert "Best: trial 2" in result.out


@pytest.mark.parametrize(("seeds", "verdict"), [(2, "on fresh seeds"), (1, "in the search")])
def test_a_killed_rerun_does_not_make_the_default_win(cli, seeds, verdict):
    env = WITNESS.replace("Witness", "Unlucky"), "env.kwargs.victim=2", "env.kwargs.reward=3,2"
    words = *GRID, *env, "trials=1", "reruns=1", f"rerun_seeds={seeds}"
    out = cli(*words, expect=1).out
    assert f"Best: trial 1, with return 3 {verdict}" in out
    assert "To repeat the reruns that have failed" in out
    assert yaml.safe_load(Path("sweep/best.yaml").read_text())["env"]["kwargs"]["reward"] == 3
    assert "Best: trial 1, with return 3 on fresh seeds" in cli("resume", "sweep").out


def test_an_env_worker_ends_quietly_if_a_stop_leaves_its_answer_unread():
    ours, theirs = Pipe()
    ours.send(("checksums",))
    ours.close()
    worker.main(theirs)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("sampler", ["nsgaii", "cmaes"])
def test_an_evolving_sampler_gets_past_its_first_generation(sampler):
    from rltrain.cli.hydra.search import plan_search
    from rltrain.cli.hydra.sweep import read_sweep
    from rltrain.sweeps.folder import SweepFolder

    words = "tune", "env=CartPole-v1", f"hydra/sweeper/sampler={sampler}"
    plan = plan_search(read_sweep(words), words, SweepFolder(Path("sweep")))
    study = optuna.create_study()
    for number in range(plan.options.trials):
        study.sampler = plan.space.samplers.after(study.trials)
        plan.space.suggest(trial := study.ask())
        trial.report(score := sum(trial.params.values()), 2)
        if number % 3:  # as many as a real search prunes
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, score)
    notes = study.trials[-1].system_attrs
    assert next(value for key, value in notes.items() if key.endswith(":generation")) >= 2
