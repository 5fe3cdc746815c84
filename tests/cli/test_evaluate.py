import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import QUICK, info, toy
from tests.stored_runs import stored_group, stored_run


def scores(cli, *words):
    return json.loads(cli("eval", *words, "--json").out)


def test_by_default_it_repeats_the_final_evaluation(cli):
    short = "env=Pendulum-v1", "env.max_episode_steps=4"
    cli(*short, *QUICK, "seed=4", "eval.final_episodes=100", "dir=run")
    default = scores(cli, "run")
    assert default | {"step": 96} == info("run")["final_evaluation"]
    assert scores(cli, "run/last.pt") == default
    for word in ("seed=5", "deterministic=false", "episodes=7", "env.max_episode_steps=3"):
        assert scores(cli, "run", word) != default


def test_json_is_alone_on_standard_output_and_kwargs_apply(cli):
    cli(toy("Reporter"), *QUICK, "dir=run")
    assert scores(cli, "run", "episodes=2", "checkpoint=best") == {
        **{"episodes": 2, "return_mean": 3, "return_std": 0, "length_mean": 3},
        **{"cost_mean": 0.75, "success_rate": 1},
    }
    assert "takes no env.kwargs.size" in cli("eval", "run", "env.kwargs.size=3", expect=2).err
    assert "Did you mean episodes?" in cli("eval", "run", "episode=3", expect=2).err
    assert "same spaces" in cli("eval", "run", "env=CartPole-v1", expect=2).err


def test_a_policy_file_alone_runs_no_code_that_it_names(cli):
    cli(toy("Reach"), *QUICK, "dir=run")
    shutil.copy("run/last.pt", "policy.pt")
    assert "If you trust it" in cli("eval", "policy.pt", expect=2).err
    assert scores(cli, "policy.pt", toy("Reach")) == scores(cli, "run")


@pytest.mark.usefixtures("no_comparison_figures")
def test_several_runs_give_a_row_each_and_compare_ranks_their_kept_results(cli):
    for reward in (1, 2):
        kwargs = f"env.kwargs={{reward:{reward},terminate_after:1}}"
        cli(toy("Constant"), *QUICK, kwargs, f"dir=sweep/reward={reward}")
    rows = scores(cli, "sweep", "label=long", "env.kwargs.terminate_after=5", "episodes=2")
    assert [(Path(row["dir"]).name, row["return_mean"]) for row in rows] == [
        ("reward=1", 5),
        ("reward=2", 10),
    ]
    for words, means in {(): [2, 1], ("curve=long",): [10, 5]}.items():
        table = json.loads(cli("compare", "sweep", *words, "--json").out)
        assert [row["mean"] for row in table] == means
    named = "sweep/reward=2", "sweep/reward=1/last.pt", "trust_code=true"
    again = cli("eval", *named, "episodes=2").out.splitlines()
    assert [line.split()[1:3] for line in again] == [["episodes", "return"], ["2", "2"], ["2", "1"]]
    assert scores(cli, "sweep/reward=1", "label=long", "episodes=2")["return_mean"] == 1


def test_a_damaged_policy_does_not_stop_the_others(cli):
    stored_group("sweep", [1, 2, 3])
    stored_run("sweep/unfinished", info={"status": "stopped"})
    Path("sweep/seed=0/last.pt").write_bytes(b"cut")
    result = cli("eval", "sweep", "episodes=1", "--json", expect=1)
    assert [Path(row["dir"]).name for row in json.loads(result.out)] == ["seed=1", "seed=2"]
    assert "last.pt" in result.err
    assert "unfinished" in result.err


def test_runs_that_refuse_a_key_do_not_stop_those_that_take_it(cli):
    words = *QUICK, "steps=32", "eval.episodes=0", "device.compile=false"
    for name, env in {"a": "Reach", "c": "Constant"}.items():
        cli(toy(env), *words, f"dir=sweep/{name}")
    shutil.copytree("sweep/a", "sweep/b")
    key = "env.kwargs.terminate_after=2"
    result = cli("eval", "sweep", key, "episodes=1", "--json", expect=1)
    assert [Path(row["dir"]).name for row in json.loads(result.out)] == ["c"]
    assert result.err.count("takes no env.kwargs.terminate_after") == 2
    assert "No policy could be" in cli("eval", "sweep/a", "sweep/b", key, expect=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sweep", "label=train"], "is taken"),
        (["sweep", "label=a/b"], "part of a file's name"),
        (["sweep/seed=0/last.pt", "label=new"], "is not one"),
        (["sweep", "video=one.mp4"], "would overwrite"),
        (["sweep", "swep"], "swep does not exist"),
    ],
)
def test_what_would_lose_a_result_is_refused_first(cli, words, cause):
    stored_group("sweep", [1, 2])
    assert cause in cli("eval", *words, expect=2).err
    assert not list(Path().rglob("eval-*.json"))
