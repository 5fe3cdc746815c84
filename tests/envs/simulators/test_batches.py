"""What simulators need of any batched env: last observations, many envs, curricula, stagger."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrain.data.episodes import EpisodeTally
from rltrain.runtime.transfer import downloaded
from tests.helpers import BRIEF, column, rows, small, train_rounds
from tests.simulated_gpu import simulated
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

TOYS = Path(__file__).with_name("toys.py")
AGES = f"env={TOYS}:Ages"
WIDE = "env.num_envs=4096", "algo.rollout_steps=8", "algo.batch_size=32768", "algo.epochs=1"
NO_PROBE = "env.replay_actions=false"


def last_ages(rollout):
    return rollout.next_obs["obs"][rollout.truncated].flatten().tolist()


@pytest.mark.parametrize(
    "form",
    ["final=final_obs", "final=final_observation", "final=terminal_observation", "mode=disabled"],
)
def test_the_last_observation_is_found_in_each_form(build, form):
    rollout = build(AGES, f"env.kwargs.{form}").trainer.collector.collect()
    assert last_ages(rollout) == [3, 4, 3, 4, 3, 3, 4, 3, 4]
    assert rollout.obs["obs"][:5, 0, 0].tolist() == [0, 1, 2, 0, 1]


def test_without_it_ppo_bootstraps_from_the_observation_before(build, capsys):
    collector = build(AGES, "env.kwargs.final=null").trainer.collector
    assert last_ages(collector.collect()) == [2, 3, 2, 3, 2, 2, 3, 2, 3]
    collector.collect()
    assert capsys.readouterr().err.count("as in rsl_rl") == 1


def test_an_env_that_does_not_say_so_is_still_refused(cli):
    words = *small(AGES, "env.kwargs.final=null", "env.kwargs.secret=true"), *BRIEF
    assert "{'final_obs': False}" in cli(*words, expect=2).err


@pytest.mark.parametrize(("final", "oldest"), [("null", 2), ("final_obs", 3)])
def test_without_it_a_time_out_stays_out_of_the_replay_but_is_scored(build, final, oldest):
    trainer = build("algo=sac", AGES, f"env.kwargs.final={final}", "algo.batch_size=256").trainer
    train_rounds(trainer, 4)
    batch = trainer.algorithm.experience.sampler.sample()
    assert torch.equal(batch.next_obs["obs"], batch.obs["obs"] + 1)
    assert batch.obs["obs"].max() == oldest
    episodes = trainer.collector.collect().episodes
    assert {(x["env"], x["length"], x["return"]) for x in episodes} == {(0, 3, 0), (1, 4, 4)}


def test_thousands_of_envs_are_all_scored_but_only_some_are_listed(cli, monkeypatch):
    finished, finish = [], EpisodeTally.finish
    monkeypatch.setattr(EpisodeTally, "finish", lambda *x: finished.append(1) or finish(*x))
    cli(*small(AGES, NO_PROBE), *WIDE, "steps=32768", "eval.episodes=0", "dir=run")
    envs = np.arange(4096)
    lengths = 3 + envs % 5
    counts, (row,) = 8 // lengths, rows("run/metrics.csv")
    expected = {"return": envs * lengths, "length": lengths, "success": envs % 2 == 0}
    for name, values in expected.items():
        assert float(row[f"episode/{name}"]) == pytest.approx(np.average(values, weights=counts))
    assert float(row["env/age"]) == pytest.approx(np.mean(np.arange(8)[:, None] % lengths + 1))
    assert set(column("run/episodes.csv", "env")) == set(envs[::64])
    assert len(finished) == len(rows("run/episodes.csv")) == counts[::64].sum()


def test_unlisted_envs_still_clear_their_memory_and_their_frames(build):
    words = AGES, NO_PROBE, "env.num_envs=300", "network=gru", "env.frame_stack=2"
    collector = build(*words, "algo.rollout_steps=3", "algo.context_length=3").trainer.collector
    collector.collect()
    has_ended = torch.arange(300) % 5 == 0
    assert torch.equal(collector.acting.carry.abs().sum(1) == 0, has_ended)
    rollout = collector.collect()
    assert torch.equal(rollout.episode_start[0], has_ended)
    assert torch.equal(rollout.obs["obs"][0].sum((1, 2)) == 0, has_ended)


def test_a_step_on_a_gpu_waits_for_the_host_once(build):
    def waits(steps):
        with simulated() as gpu:
            built = build(AGES, NO_PROBE, *WIDE, f"algo.rollout_steps={steps}", "device=cuda")
            built.compiler.compile()
            built.trainer.collector.collect()
            with gpu.counting() as counts:
                assert built.trainer.collector.collect().episodes
        return counts["waits"]

    assert waits(12) - waits(4) == 8


@given(st.lists(st.tuples(st.sampled_from(["bool", "int64", "float32"]), st.integers(0, 3))))
def test_tensors_of_any_kinds_come_down_together(forms):
    tensors = [torch.arange(size).to(getattr(torch, kind)) for kind, size in forms]
    tensors += [torch.tensor(0.5), torch.arange(6).view(3, 2)[:, 1]]
    for array, tensor in zip(downloaded(tensors), tensors, strict=True):
        np.testing.assert_array_equal(array, tensor.numpy(), strict=True)


@pytest.mark.parametrize("env", ["Levels", "SavedLevels"])
def test_the_probe_leaves_a_curriculum_where_it_was(build, env):
    assert build(f"env={TOYS}:{env}").trainer.collector.collect().reward[0, 0] == 1


@pytest.mark.parametrize("stagger", [True, False])
def test_staggered_envs_time_out_apart_and_short_episodes_count_in_no_score(build, stagger):
    words = "env=TorchPendulum", "env.kwargs.episode_steps=8", "env.num_envs=64"
    rollout = build(*words, f"env.stagger={stagger}").trainer.collector.collect()
    assert rollout.truncated.any(1).sum() == (16 if stagger else 2)
    assert [episode["length"] for episode in rollout.episodes] == [8] * (64 if stagger else 128)


def test_a_wide_and_staggered_run_resumes_exactly(cli):
    words = "env=TorchPendulum", "env.kwargs.episode_steps=3", "env.stagger=true"
    wide = "env.num_envs=300", "algo.rollout_steps=2", "algo.batch_size=600", "log.every=1800"
    common = *small(*words, *wide), "eval.episodes=0", "steps=4200", "checkpoint.every=600"
    cli(*common, "checkpoint.keep=9", "dir=run")
    unbroken = [rows(f"run/{name}.csv") for name in ("episodes", "metrics")]
    for checkpoint in sorted(Path("run/checkpoints").iterdir())[2:]:
        checkpoint.unlink()
    cli("resume", "run")
    assert rows("run/episodes.csv") == unbroken[0]
    returns = [float(row["episode/return"]) for row in unbroken[1]]
    assert column("run/metrics.csv", "episode/return") == returns


def test_stagger_is_refused_where_nothing_can_do_it(cli):
    assert "stagger(shares)" in cli(*small("env=CartPole-v1"), "env.stagger=true", expect=2).err


def test_a_log_is_kept_in_a_resume(cli):
    resumed_and_unbroken(cli, f"env={TOYS}:SavedLevels")
    assert_exact()
    assert set(column("resumed/metrics.csv", "env/one")) == {1}


def test_an_env_that_resets_more_rows_than_it_is_asked_is_refused(cli):
    words = *small(f"env={TOYS}:Careless", "env.kwargs.mode=disabled"), *BRIEF
    assert "Reset only those rows" in cli(*words, expect=2).err


def test_a_success_that_is_reported_only_when_it_happens_is_a_share_of_all_episodes(cli):
    words = *small(f"env={TOYS}:Careless", NO_PROBE), "env.num_envs=300", "algo.rollout_steps=4"
    cli(*words, "algo.batch_size=1200", "steps=1200", "eval.episodes=0", "dir=run")
    assert column("run/metrics.csv", "episode/success") == [0.5]
