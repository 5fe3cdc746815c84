import json
import shutil

from tests.helpers import QUICK, info, toy


def scores(cli, *words):
    return json.loads(cli("eval", *words, "--json").out)


def test_by_default_it_repeats_the_final_evaluation(cli):
    cli("env=CartPole-v1", *QUICK, "seed=4", "eval.final_episodes=100", "dir=run")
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
