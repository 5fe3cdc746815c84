import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest

from tests.helpers import MAKES_LINKS, QUICK, column, info, rows, toy
from tests.stored_runs import stored_group, stored_run, strict_json


@pytest.fixture
def compare(cli, no_comparison_figures):
    """The table and the notes."""

    def run(*words):
        result = cli("compare", *words, "--json")
        return strict_json(result.out), result.err

    return run


def points(path, **wanted):
    chosen = [row for row in rows(path) if wanted.items() <= row.items()]
    return [(float(row["x"]), float(row["mean"])) for row in chosen]


def test_a_sweep_becomes_tables_and_figures_without_torch():
    label = r"=_$\oops$ [red] a|b, é"
    stored_group("p/a", [1, 2, 3, 4, 100], settings={"label": label})
    stored_group("p/b/nested", [3, 3])
    stored_run("p/c", 7, without=["env.nested_kwargs"], seed=9)  # older than that key
    Path("p/multirun.yaml").touch()
    command = [sys.executable, "-X", "importtime", "-m", "rltrain", "compare", "p"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert " torch\n" not in result.stderr
    assert "Too few seeds in 1 of 2 groups" in result.stderr
    first, second = result.stdout.splitlines()[2:]
    assert first.removeprefix(label).split()[:3] == ["5", "22.0", "3"]
    assert second.split() == ["ppo", "3", "4.33", "4.33", "3", "to", "7", "0.40", "unclear"]
    out = Path("p/comparison")
    assert [row["label"] for row in rows(out / "table.csv")] == [f"'{label}", "ppo"]
    assert r"\[red\] a\|b, é" in (out / "table.md").read_text(encoding="utf-8")
    assert matplotlib.image.imread(out / "curves-CartPole-v1.png").std() > 0
    pdf = (out / "curves-CartPole-v1.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_the_final_evaluation_is_ranked_within_each_env(compare):
    best = {"best_evaluation": {"return_mean": 999}}
    stored_group("a", [1, 2, 3, 4], settings={"algo.lr": 0.1}, info=best)
    stored_group("b", [5, 6, 7, 22], settings={"algo.lr": 0.2})
    stored_run("c", -9, settings={"env.id": "Other-v0"})
    (b, a, c), _ = compare("a", "b", "c")
    assert (b["label"], b["runs"], b["mean"], b["iqm"]) == ("algo.lr=0.2", 4, 10, 6.5)
    assert 5 < b["ci_low"] < 10 < b["ci_high"] < 22
    assert (a["mean"], a["leader"], a["leader_wins"], a["lead"]) == (2.5, False, 1, "clear")
    assert (c["env"], c["leader"], c["ci_low"], c["ci_high"]) == ("Other-v0", True, None, None)


def test_the_plotted_points_are_the_runs_records(compare):
    run = stored_run("run")
    times = column(run / "metrics.csv", "time")
    evaluated = column(run / "eval.csv", "return_mean")
    compare("run", "out=eval")
    assert points("eval/curves.csv", axis="step") == list(zip([32, 64, 96], evaluated, strict=True))
    assert points("eval/curves.csv", axis="time") == list(zip(times, evaluated, strict=True))
    compare("run", "out=train", "curve=train")
    trained = [mean for _, mean in points("train/curves.csv", axis="step")]
    assert trained == column(run / "metrics.csv", "episode/return")


def test_success_log_keys_and_runs_with_one_evaluation(cli, compare):
    label = r"\${x} ${y}"
    words = "env.log_keys=[depth]", r"label=\\\${x} \${y}", "dir=run"
    cli(toy("Reporter"), *QUICK, *words)
    assert info("run")["label"] == label
    (row,), notes = compare("run", "metric=success")
    assert (row["label"], row["env"], row["mean"], row["cost"]) == (label, "Reporter", 1, 0.75)
    assert "curves show training episodes" in notes
    assert compare("run", "metric=depth")[0][0]["mean"] == 2.5
    assert compare("run", "metric=train/lr")[0][0]["mean"] == pytest.approx(3e-4)
    assert points("run/comparison/curves.csv", metric="cost", axis="step")[-1] == (96, 0.75)


def test_a_run_too_short_for_a_training_episode_shows_its_one_evaluation(compare):
    run = stored_run("run")
    (run / "metrics.csv").write_text("step,time\n96,1.5\n")
    (run / "eval.csv").write_text("step,return_mean\n96,7\n")
    compare("run")
    assert points("run/comparison/curves.csv", curve="eval") == [(96, 7), (1.5, 7)]


def test_lower_cost_leads_and_a_broken_limit_is_remarked(compare):
    for name, limit, costs in (("zero", 0, [1, 3]), ("loose", 10, [2, 12]), ("kept", 9, [8, 9])):
        for seed, cost in enumerate(costs):
            settings = {"algo.cost_limit": limit, "label": name}
            final = {"cost_mean": cost, "violation_rate": 0.5}
            stored_run(f"p/{name}{seed}", cost, seed=seed, settings=settings, final=final)
    table, notes = compare("p", "metric=cost")
    assert [(row["label"], row["over_limit"], row["leader_wins"]) for row in table] == [
        ("zero", True, None),
        ("loose", False, 0.75),
        ("kept", False, 1),
    ]
    assert "zero on CartPole-v1 is over its cost limit of 0" in notes
    assert "limit of 10 on average, but with 1 of its 2 runs over" in notes
    assert "kept on" not in notes
    assert "over its cost limit" in Path("p/comparison/table.md").read_text()


@MAKES_LINKS
def test_no_run_counts_twice(compare):
    stored_group("p", [1, 3])
    shutil.copytree("p/seed=0", "seed=0")
    Path("link").symlink_to("p/seed=1")
    (row,), notes = compare("p", "seed=0", "link")
    assert (row["seeds"], row["mean"]) == ([0, 1], 2)
    assert "seed=0 is left out: it repeats p/seed=0" in notes
    assert "link is given twice" in notes


def test_runs_that_do_not_count_are_named(compare):
    stored_run("p/whole", 5)
    reasons = {
        stored_run("p/a", info={"status": "failed", "error": "NaN"}): "(failed at step 96): NaN",
        stored_run("p/b", info={"status": "stopped"}): "(stopped at step 96)",
        stored_run("p/c", info={"status": "running"}): "(killed at step 96)",
        stored_run("p/d", info={"final_evaluation": None}): "it has no return",
        stored_run("p/e", float("nan")): "it has no return",
        stored_run("p/f", "high"): "it has no return",
        stored_run("p/g", info={"format_version": 99}): "Upgrade rltrain",
    }
    (row,), notes = compare("p")
    assert (row["runs"], row["mean"]) == (1, 5)
    for path, reason in reasons.items():
        assert any(f"{path} is left out" in line and reason in line for line in notes.splitlines())


@pytest.mark.parametrize("file", ["run.json", "config.yaml", "eval.csv", "metrics.csv"])
def test_a_damaged_file_is_named_and_stops_nothing(compare, file):
    whole = (stored_run("p/whole") / file).read_bytes()
    header = whole.partition(b"\n")[0]
    damages = b"", b"\xff\x00" * 99, b"[]", b"{}", whole[:70], header + b"\n1,x\n", None
    for seed, damage in enumerate(damages, 1):
        path = stored_run(f"p/bad{seed}", seed=seed) / file
        path.unlink() if damage is None else path.write_bytes(damage)
    (row,), notes = compare("p")
    assert row["runs"] == (1 + len(damages) if file.endswith(".csv") else 1)
    for seed in range(1, len(damages) + 1):
        assert str(Path(f"p/bad{seed}")) in notes
    assert len(points("p/comparison/curves.csv", axis="time")) >= 3


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "Name the folders"),
        (["run", "absent"], "Cannot read absent"),
        (["empty"], "There is no run in empty"),
        (["stopped"], "rltrain resume"),
        (["run", "metric=retrun"], "Did you mean return?"),
        (["run", "metric=cost"], "No run has a cost"),
        (["run", "metric=train/kl", "curve=eval"], "Leave curve out"),
        (["run", "curve=best"], "is not eval, train or a label"),
        (["run", "metrc=cost"], "The keys are metric, better, curve, baselines, panels, out"),
        (["run", "Ours=sac"], "The groups are: ppo."),
        (["run", "Ours=empty"], "There is no run in empty"),
        (["A=run", "B=run"], "is named both A and B"),
        (["run", "panels=steps"], "Did you mean step?"),
        (["run", "panels=cost"], "use metric=cost"),
        (["run", "better=less"], "'lower' or 'higher'"),
        (["run", "out="], "needs a value"),
        (["run", "out=a", "out=b"], "given twice"),
        (["run", "out=run/run.json"], f"Cannot write to {Path('run/run.json')}"),
        (["run", "--csv"], "Unknown flag"),
    ],
)
def test_bad_input(cli, words, expected):
    stored_run("run")
    stored_run("stopped", info={"status": "stopped"})
    Path("empty").mkdir()
    result = cli("compare", *words, expect=2)
    assert expected in result.err
    assert not result.out
    assert not list(Path().rglob("comparison"))


def test_the_user_names_folders_and_groups(compare):
    stored_group("p/a", [1, 2], settings={"algo.lr": 0.1})
    stored_group("p/lr=2", [3, 4], settings={"algo.lr": 0.2})
    stored_group("p/c", [5, 6], settings={"algo.lr": 0.3, "label": "stored"})
    table, notes = compare("p", "Slow, w/ é=algo.lr=0.1", "lr=high=p/lr=2", "Ours=p/c")
    assert [(row["label"], row["mean"]) for row in table] == [
        ("Ours", 5.5),
        ("lr=high", 3.5),
        ("Slow, w/ é", 1.5),
    ]
    assert "twice" not in notes


def test_any_field_of_the_evaluations_is_shown_and_ranks_in_either_direction(cli, compare):
    for name, crashes, wins in (("a", 1.0, 0.25), ("b", 3.0, 0.75)):
        final = {"rewards.crash_mean": crashes, "win_rate": wins, "loss_rate": 1 - wins}
        stored_group(f"p/{name}", [1, 2], settings={"label": name}, final=final)

    def order(*words):
        return [(row["label"], row["mean"]) for row in compare("p", *words)[0]]

    assert order("metric=rewards.crash") == [("b", 3), ("a", 1)]
    assert order("metric=rewards.crash", "better=lower") == [("a", 1), ("b", 3)]
    assert order("metric=win_rate") == order("metric=win") == [("b", 0.75), ("a", 0.25)]
    assert order("metric=loss") == [("b", 0.25), ("a", 0.75)]
    assert [row["win_rate"] for row in rows("p/comparison/table.csv")] == ["0.75", "0.25"]
    header, first = cli("compare", "p").out.splitlines()[1:3]
    assert header.split()[-3:] == ["rewards.crash", "win", "loss"]
    assert first.split()[-3:] == ["1", "0.25", "0.75"]


def test_pruned_runs_get_one_note_and_no_part_in_the_names(compare):
    stored_run("p/whole")
    stored_group("p/cut", [1, 2, 3], settings={"algo.lr": 0.5}, info={"status": "pruned"})
    (row,), notes = compare("p")
    assert row["label"] == "ppo"
    assert "3 runs that a search has pruned" in notes
    assert "cut" not in notes
