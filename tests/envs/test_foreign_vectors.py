"""Other libraries' vector envs give the transitions that their single envs would."""

import pytest
import torch

from tests.helpers import BRIEF, HISTORY, QUICK, column, info, rows, small, trait

VECTORS = [
    *(f"{{mode:{mode}}}" for mode in ("NextStep", "SameStep", "Disabled")),
    *("{mode:NextStep,kind:wrapped}", "{mode:NextStep,kind:piped}", "sb3"),
]


def vector(kwargs):
    if kwargs == "sb3":
        pytest.importorskip("stable_baselines3")
        return [trait("sb3_vector")]
    return [trait("gymnasium_vector"), f"env.kwargs={kwargs}"]


@pytest.mark.parametrize("kwargs", VECTORS)
def test_the_present_rows_are_exactly_the_envs_steps(build, kwargs):
    words = "env.frame_stack=2", *HISTORY, "eval.episodes=0"
    rollout = build(*vector(kwargs), *words).trainer.collector.collect()
    for env, length in enumerate((3, 4)):
        kept = slice(None) if rollout.present is None else rollout.present[:, env]
        age = torch.arange(len(rollout.reward[kept])) % length
        assert len(age) >= 12
        frames = torch.stack([(age - 1).clamp(0), age], 1).float()
        assert torch.equal(rollout.obs["obs"][kept, env, :, 0], frames)
        assert torch.equal(rollout.next_obs["obs"][kept, env, 1, 0], age + 1.0)
        assert torch.equal(rollout.episode_start[kept, env], age == 0)
        assert torch.equal(rollout.obs["@start"][kept, env].bool(), age == 0)
        ends = rollout.truncated if length == 4 else rollout.terminated
        assert torch.equal(ends[kept, env], age == length - 1)
        assert rollout.reward[kept, env].eq(1).all()
        assert rollout.cost[kept, env].eq(0.5).all()


@pytest.mark.parametrize("kwargs", VECTORS[2:])
def test_no_reset_step_counts_in_a_score(cli, kwargs):
    cli(*small("algo=dqn", *vector(kwargs)), *BRIEF, "eval.final_episodes=6", "dir=run")
    names = "length", "return", "cost", "success"
    episodes = {tuple(float(row[name]) for name in names) for row in rows("run/episodes.csv")}
    assert episodes == {(3, 3, 1.5, 0), (4, 4, 2, 1)}
    assert info("run")["final_evaluation"]["length_mean"] == 3.5


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_evaluation_skips_no_scenario_of_a_vector_env(cli, mode):
    words = trait("vector_of"), f"env.kwargs={{name:Days,mode:{mode}}}", "eval.env.num_envs=1"
    cli(*words, *QUICK, "eval.every=0", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] == pytest.approx(1)


@pytest.mark.parametrize("factory", ["gymnasium:make_vec", "envpool:make_gymnasium"])
def test_a_librarys_own_factory_can_be_named(cli, factory):
    pytest.importorskip(factory.partition(":")[0])
    words = f"env={factory}", f"env.kwargs.{'id' if 'vec' in factory else 'task_id'}=CartPole-v1"
    for run, seed in (("run", 0), ("again", 0), ("other", 1)):
        cli(*words, *QUICK, f"seed={seed}", f"dir={run}")
    assert column("run/episodes.csv", "return") == column("run/episodes.csv", "length")
    assert rows("run/episodes.csv") == rows("again/episodes.csv") != rows("other/episodes.csv")


def test_sb3s_normalizer_is_refused(cli):
    words = *vector("sb3"), "env.kwargs.normalized=true"
    assert "algo.normalize_obs=true" in cli(*words, *QUICK, expect=2).err
