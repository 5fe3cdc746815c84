import json
import re
import shlex
import sys
from pathlib import Path
from statistics import fmean

import psutil
import pytest
import yaml

from rltrain.cli.hydra.sweep import read_sweep
from rltrain.sweeps.folder import SweepFolder
from tests.cli.sweeps.helpers import TUNE, jobs, pids
from tests.helpers import ROOT, column, compose, finish, info, rows, start, wait_until

EACH_ONCE = "hydra/sweeper/sampler=grid"
TEN_ROUNDS = "steps=320"


@pytest.fixture(autouse=True)
def _needs_optuna(request):
    if "missing_extra" not in request.node.name:
        pytest.importorskip("optuna")


def final(run):
    return info(Path("sweep", run))["final_evaluation"]["return_mean"]


def trials(name):
    return [row[name] for row in rows("sweep/trials.csv")]


def candidates(*words):
    from rltrain.cli.hydra.search import plan_search

    words = "tune", *words
    return plan_search(read_sweep(words), words, SweepFolder(Path("sweep"))).space


def test_a_missing_extra_gets_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert '[optuna]"' in cli(*TUNE, expect=2).err


@pytest.mark.usefixtures("draws_search", "no_comparison_figures")
def test_poor_trials_are_pruned_and_stay_so(cli):
    result = cli(*TUNE, TEN_ROUNDS, EACH_ONCE, "env.kwargs.reward=2,1,3", "reruns=0")
    assert trials("status") == ["finished", "pruned", "finished"]
    assert trials("steps") == ["320", "64", "320"]
    assert column("sweep/trials.csv", "score") == [2, 1, 3]
    assert "trial 2 of 3 pruned at step 64, return 1; best 2 (trial 1)" in result.err
    assert "Pruning saved 27% of their 960 steps" in result.out
    assert Path("sweep/search.png").read_bytes().startswith(b"\x89PNG")

    cli("resume", "sweep")
    assert len(pids()) == 3
    listed = json.loads(cli("ls", "sweep", "--json").out)
    assert [(run["status"], run["step"]) for run in listed][1] == ("pruned", 64)
    assert len(json.loads(cli("compare", "sweep", "--json").out)) == 2


@pytest.mark.parametrize("sign", [1, -1])
def test_the_figures_axis_leaves_out_only_pruned_trials_that_would_flatten_it(sign):
    from optuna.trial import TrialState, create_trial

    from rltrain.sweeps.tuning.figure import edge_of_the_axis

    def shown(finished, pruned):
        drawn = [create_trial(value=sign * each) for each in finished]
        drawn += [create_trial(value=sign * each, state=TrialState.PRUNED) for each in pruned]
        low, high = edge_of_the_axis(drawn, lower_leads=sign == 1)
        return [each for each in (*finished, *pruned) if low <= sign * each <= high]

    assert shown([1, 2], [3, 4, 50, 900]) == [1, 2, 3, 4]
    assert shown([1, 2], [3, 4, 5, 6]) == [1, 2, 3, 4, 5, 6]
    assert shown([1, 800], [3, 4, 50, 900]) == [1, 800, 3, 4, 50, 900]


def test_without_pruning_a_poor_trial_runs_to_its_end(cli):
    cli(*TUNE, TEN_ROUNDS, EACH_ONCE, "env.kwargs.reward=2,1", "reruns=0", "prune=false")
    assert trials("steps") == ["320", "320"]


def test_seeds_are_averaged_and_fresh_ones_pick_the_winner(cli):
    words = "env.kwargs.reward=-1,-2", "env.kwargs.luck=0.5", "seed=1,2", "prune=false"
    result = cli(*TUNE, EACH_ONCE, *words, "reruns=1", "rerun_seeds=2", "jobs=2")
    by_seed = [final(f"trial=1,env.kwargs.reward=-1,seed={seed}") for seed in (1, 2)]
    assert by_seed[0] != by_seed[1]
    assert column("sweep/trials.csv", "score")[0] == pytest.approx(fmean(by_seed))
    assert column("sweep/trials.csv", "env.kwargs.reward") == [-1, -2]

    reruns = [f"{which},seed={seed}" for which in ("default", "trial=1") for seed in (1000, 1001)]
    assert jobs("sweep/reruns") == reruns
    default, tuned = (fmean(final(f"reruns/{run}") for run in reruns[at : at + 2]) for at in (0, 2))
    assert re.search(rf"trial 1 +{fmean(by_seed):.3g} +{tuned:.3g} ", result.out)
    assert f"Best: the untuned default, with return {default:.3g}" in result.out
    assert "best.yaml seed=3,4,5,6,7" in result.out  # not those of the search
    assert "reward" not in yaml.safe_load(Path("sweep/best.yaml").read_text())["env"]["kwargs"]
    assert [info(f"sweep/reruns/{run}")["label"] for run in reruns[1:3]] == ["default", "trial 1"]


@pytest.mark.usefixtures("draws_search", "no_comparison_figures")
def test_another_metric_prunes_and_ranks_in_its_own_direction(cli):
    words = "env.kwargs.info.height=2,3,1", "env.log_keys=[height]", "metric=height", "better=lower"
    default = "default.yaml"
    Path(default).write_text("env.kwargs.info.height: 5")
    out = cli(*TUNE, default, TEN_ROUNDS, EACH_ONCE, *words, "reruns=1", "rerun_seeds=1").out
    assert "Best: trial 3" in out
    assert trials("status") == ["finished", "pruned", "finished"]
    _, *advice = shlex.split(out.splitlines()[-1].replace("\\", "/"))
    leaders = [row["label"] for row in json.loads(cli(*advice, "--json").out) if row["leader"]]
    assert leaders == ["trial 3"]


def test_a_metric_that_never_comes_ends_the_search_after_one_trial(cli):
    assert "has no success" in cli(*TUNE, "metric=success", expect=1).err
    assert trials("status") == ["failed"]


def test_a_trial_over_the_cost_limit_cannot_win(cli):
    words = "env.kwargs.reward=3,1", "env.kwargs.info.cost=${env.kwargs.reward}"
    Path("default.yaml").write_text("env.kwargs.reward: 1")
    result = cli(*TUNE, "default.yaml", EACH_ONCE, *words, "algo.cost_limit=2", "reruns=0")
    assert "Best: trial 2, with return 1 " in result.out


def test_a_free_slot_takes_the_next_trial_and_a_kill_loses_none(cli):
    words = EACH_ONCE, "algo.epochs=1,2", "env.kwargs.fate=live,hang", "prune=false"
    process = start(*TUNE, *words, "reruns=0", "jobs=2")
    wait_until(lambda: len(pids()) == 4, process)  # the third has ended while the second hangs
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for each in family:
        each.kill()
    finish(process)
    with Path("sweep/study.log").open("ab") as journal:
        journal.write(b'{"op_code":5,"work')
    Path("mended").touch()
    result = cli("resume", "sweep")
    assert sorted(re.findall(r"trial (\d) of 4", result.err)) == ["2", "4"]
    assert (trials("status"), len(jobs())) == (["finished"] * 4, 4)


def test_a_resume_extends_a_search_but_keeps_its_trials_comparable(cli):
    Path("mine.yaml").write_text("algo.gamma: 0.9")
    words = *TUNE, "mine.yaml", "env.kwargs.reward=interval(1,2)", "reruns=0", "resume=auto"
    cli(*words, "trials=1")
    for change in ("seed=1,2", "metric=length", "steps=64", "env.kwargs.reward=1,2"):
        assert "cannot change in a search" in cli(*words, change, expect=2).err
    Path("mine.yaml").write_text("algo.gamma: 0.8")
    assert "algo.gamma cannot change" in cli("resume", "sweep", expect=2).err
    Path("mine.yaml").write_text("algo.gamma: 0.9")

    record = json.loads(Path("sweep/sweep.json").read_text())
    record["search"]["default"]["algo"]["value_weight"] = 0.25  # as if an upgrade had changed it
    Path("sweep/sweep.json").write_text(json.dumps(record))
    cli("resume", "sweep", "trials=2")
    assert len(set(trials("env.kwargs.reward"))) == 2
    assert "value_weight: 0.25" in Path("sweep", jobs()[1], "config.yaml").read_text()

    record["search"]["version"] += 1
    Path("sweep/sweep.json").write_text(json.dumps(record))
    assert "Upgrade rltrain" in cli("resume", "sweep", expect=2).err


@pytest.mark.parametrize("algo", sorted(path.stem for path in ROOT.glob("configs/algo/*.yaml")))
def test_every_shipped_range_is_valid_at_both_ends(algo):
    data = ["data=some.npz"] if algo in ("bc", "iql", "td3_bc") else []
    words = f"algo={algo}", "env=Pendulum-v1", *data
    found = candidates(*words)
    name = {"ddpg": "td3", "tqc": "sac"}.get(algo, algo)
    assert len(found.ranges) == len(
        yaml.safe_load((ROOT / f"configs/search/{name}.yaml").read_text())
    )
    for end in (0, -1):
        compose(*words, *(f"{each.key}={each.boundary_values()[end]}" for each in found.ranges))


def test_the_shipped_ranges_leave_out_what_the_user_has_set(cli):
    Path("mine.yaml").write_text("algo.gamma: 0.9")
    keys = {each.key for each in candidates("mine.yaml", "env=CartPole-v1", "algo.epochs=3").ranges}
    assert {"algo.lr.start", "algo.batch_size"} <= keys  # the preset has a schedule
    assert not {"algo.gamma", "algo.epochs"} & keys
    cli(*TUNE[1:], "dir=run")  # a stored config sets every key
    keys = {each.key for each in candidates("run/config.yaml", "algo.epochs=3").ranges}
    assert ("algo.gamma" in keys, "algo.epochs" in keys) == (True, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trials=0"], "trials=0 should be"),
        (["trials=2,3"], "for the whole search"),
        (["trails=3"], "Did you mean trials?"),
        (["metric=retrun"], "Did you mean return?"),
        (["seed=int(interval(1,9))"], "lucky seed"),
        (["seed=1,1"], "twice"),
        (["prune=true", "eval.every=0"], "needs periodic evaluations"),
        (["reruns=0", "rerun_seeds=3"], "no effect"),
        (["rerun_seeds=1e9"], "limit is 1,000"),
        (["algo.lr=tag(log,interval(0,1))"], "Cannot search algo.lr"),
        (["hydra/sweeper=basic"], "Remove hydra/sweeper"),
        (["--cfg", "job"], "single run"),
    ],
)
def test_a_mistake_is_found_before_the_first_trial(cli, words, message):
    assert message in cli(*TUNE, *words, expect=2).err
    assert list(Path().iterdir()) == []
