"""`algo=distill`, with controllers and policies as teachers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.data.labelled_rounds import LabelledRounds
from tests.controllers.naming import PENDULUM, WORKSHOP, own, scores
from tests.helpers import BRIEF, HISTORY, QUICK, feature, game, info, small, stored_config, toy
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

LEARNING = *small("algo=distill"), *BRIEF, "env.num_envs=8", "algo.batch_size=64", "algo.lr=0.02"
LEARNING = *LEARNING, "steps=1000", "eval.final_episodes=40", "algo.reuse=6"


def final(folder="run"):
    return info(folder)["final_evaluation"]["return_mean"]


def labelled_rounds(built, count=3):
    """Each env's steps in order: the observation, the student's action, and the teacher's."""
    trainer, steps = built.trainer, []
    head = trainer.algorithm.model.actor.head
    for _ in range(count):
        rollout = trainer.collector.collect()
        taken = head.to_env(rollout.sample.flatten(0, 1))
        labels = trainer.algorithm.teacher.label(rollout, taken)
        shaped = [x.reshape(*rollout.reward.shape, -1) for x in (taken, labels)]
        columns = dict(zip(("taken", "label"), shaped, strict=True))
        columns |= {"start": rollout.episode_start, "reward": rollout.reward, **rollout.obs}
        steps.append({name: x.numpy().copy() for name, x in columns.items()})
    return {name: np.concatenate([own[name] for own in steps]) for name in steps[0]}


def test_a_controller_labels_each_episode_in_order(build):
    seen = labelled_rounds(build("algo=distill", *PENDULUM, f"teacher={own('Integrator')}"))
    for first in range(0, 45, 9):
        expected = np.tanh(seen["obs"][first : first + 9, :, 1].cumsum(0))
        np.testing.assert_allclose(seen["label"][first : first + 9, :, 0], expected, atol=1e-5)


def test_a_compiled_policy_labels_by_the_students_past_and_from_inside_the_wrapper(cli, build):
    cli(*PENDULUM, *QUICK, "network=gru", *HISTORY, "algo.lr=0.05", "dir=teacher")
    words = "env=PendulumNoVel-v1", PENDULUM[1], "teacher=teacher", "env.frame_stack=2"
    built = build("algo=distill", *words, "eval.episodes=0")
    built.compiler.compile()
    assert all(program.is_compiled() for program in built.compiler.programs)
    assert list(built.trainer.algorithm.model.architecture.observations.parts) == ["obs"]
    seen, actor = labelled_rounds(built, 2), rltrain.load("teacher").model.actor
    whole = seen["@teacher.obs"][:, :, -1]
    np.testing.assert_array_equal(whole[..., :2], seen["obs"][:, :, -1])
    carry = torch.zeros(2, actor.body.carry_size)
    for t, start in enumerate(seen["start"][:, 0]):
        obs = {"obs": whole[t], "@start": seen["start"][t]}
        obs |= {"@action": seen["taken"][t - 1] * ~start, "@reward": seen["reward"][t - 1] * ~start}
        obs = {key: torch.tensor(x) for key, x in obs.items()}
        action, _, _, carry = actor(obs, torch.zeros(2, 1), carry * float(not start))
        np.testing.assert_allclose(seen["label"][t], action.detach(), atol=1e-4)


def test_a_teacher_sees_through_a_wrapper_that_keeps_the_space(cli, build):
    cli(*PENDULUM, *QUICK, "algo.lr=0.05", "dir=teacher")
    words = "algo=distill", *PENDULUM, "teacher=teacher/last.pt"
    blind = labelled_rounds(build(*words, f"env.wrappers=[{own('Blindfold')}]"), 1)
    assert not blind["obs"].any()
    np.testing.assert_array_equal(blind["label"][0], labelled_rounds(build(*words), 1)["label"][0])


def test_on_a_batched_env_the_teacher_reads_the_privileged_key(cli, build):
    cli(*PENDULUM, *QUICK, "algo.lr=0.05", "dir=teacher")
    words = "algo=distill", f"env={own('HiddenSpeed')}", "env.privileged=[state]"
    built = build(*words, "teacher=teacher", "eval.episodes=0")
    built.compiler.compile()
    assert all(program.is_compiled() for program in built.compiler.programs)
    seen = labelled_rounds(built, 1)
    expected = rltrain.load("teacher").act_batch(seen["state"].reshape(-1, 3))
    np.testing.assert_allclose(seen["label"].reshape(-1, 1), expected, atol=1e-5)
    assert built.trainer.algorithm.model.actor.body.keys == ["angle"]


def test_windows_cover_the_latest_rounds_evenly():
    layout, host = ([], torch.int64), torch.device("cpu")
    kept = LabelledRounds(2, 5, 3, 2, {"obs": layout}, layout, 1, host)
    for number in range(3):
        names = 100 * number + 10 * torch.arange(5)[:, None] + torch.arange(3)
        kept.add({"obs": names}, -names, names % 100 < 10, names != 241, names[..., None].float())
    batch = kept.windows(torch.arange(18))
    names = batch.obs["obs"]
    wanted = [n + 10 * t + env for n in (100, 200) for t in range(5) for env in range(3)]
    assert sorted(names[batch.weights > 0].tolist()) == [x for x in wanted if x != 241]
    assert batch.labels.equal(-names)
    assert batch.starts.flatten().equal(names % 100 < 10)
    assert batch.carry[:, 0].tolist() == names[:18].tolist()
    assert set((names[18:] - names[:18]).tolist()) == {10, 0}  # the next step, or padding


def test_only_a_student_with_memory_learns_what_its_teacher_remembers(cli):
    words = *LEARNING, feature("Cue"), f"teacher={own('Recalls')}", "algo.context_length=4"
    cli(*words, "network=gru", "network.memory_size=8", "dir=run")
    cli(*words, "dir=mlp")
    assert final() == 1
    assert final("mlp") < 0.75


def test_the_student_does_not_see_a_privileged_key(cli):
    words = *LEARNING, toy("Secret"), f"teacher={own('the_answer')}"
    errors = []
    for name, hidden in {"open": "[]", "hidden": "[answer]"}.items():
        cli(*words, f"env.privileged={hidden}", f"dir={name}")
        obs = {"hint": np.float32([0]), "answer": np.float32([0.6])}
        errors.append(abs(rltrain.load(name).act(obs)[0] - 0.6))
    assert errors[0] < 0.1
    assert errors[1] > 0.4


def test_a_teacher_beyond_the_action_scale_gets_a_notice(cli):
    words = *small("algo=distill"), *BRIEF, *PENDULUM, f"teacher={own('swing')}"
    assert "as large as 2, which" in cli(*words, "env.action_scale=1").err
    assert "as large as" not in cli(*words, "env.action_scale=1", "algo.squash=false").err


def test_nested_and_masked_actions_are_learned(cli):
    cli(*LEARNING, WORKSHOP, "env.kwargs.mask=observation", f"teacher={own('workshop')}", "dir=run")
    assert final() > 2.9 * info("run")["final_evaluation"]["length_mean"]


def test_a_game_of_turns_is_learned(cli):
    words = game("Nim"), f"teacher={own('perfect_nim')}", "env.opponent=random"
    cli(*LEARNING, *words, "dir=run")
    policy = rltrain.load("run")
    for stones in (5, 6, 7, 9, 10, 11):
        assert policy.act(stones, agent="player_0", action_mask=[1, 1, 1]) == stones % 4


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_init_from_takes_the_student_on(cli, algo):
    words = *PENDULUM, f"teacher={own('swing')}", "network=gru", "algo.lr=0.05"
    cli(*small("algo=distill"), *BRIEF, *words, "dir=student")
    cli(
        *small(f"algo={algo}"),
        "network.hidden=[16]",
        *BRIEF,
        *PENDULUM,
        "init_from=student",
        "dir=run",
    )
    first = Path("run/eval.csv").read_text().splitlines()[1].split(",")
    assert float(first[2]) == pytest.approx(info("student")["best_evaluation"]["return_mean"])
    assert stored_config("run")["algo"]["actor_wait"] > 0


def test_a_controller_with_state_resumes_exactly(cli):
    words = "algo=distill", *PENDULUM, "algo.buffer_size=64", "network=lstm"
    resumed_and_unbroken(cli, *words, f"teacher={own('Intricate')}")
    assert_exact()


def test_a_controller_that_cannot_be_saved_says_so(cli):
    notices = resumed_and_unbroken(cli, "algo=distill", *PENDULUM, f"teacher={own('Locked')}")
    assert "has a lock in self.lock" in notices
    assert not info("resumed")["resumes"][0]["exact"]


def test_a_policy_resumes_exactly_even_if_its_run_trains_on(cli):
    cli(*PENDULUM, *QUICK, "network=gru", *HISTORY, "algo.lr=0.05", "dir=teacher")

    def changing_the_teacher(command, *words):
        if command == "resume":
            cli("resume", "teacher", "steps=192")
        return cli(command, *words)

    words = "algo=distill", "env=PendulumNoVel-v1", PENDULUM[1], "teacher=teacher"
    resumed_and_unbroken(changing_the_teacher, *words)
    assert_exact()


def test_bad_teachers(cli):
    def refusal(*words):
        return cli(*small("algo=distill"), *words, "dir=run", expect=2).err

    assert "needs someone to imitate" in refusal(*PENDULUM)
    assert "needs someone to imitate" in refusal(*PENDULUM, "teacher=random")
    assert "should be a controller, a run" in refusal(*PENDULUM, "teacher=nowhere")
    assert "ppo has no teacher" in cli(*PENDULUM, f"teacher={own('swing')}", expect=2).err
    cli(
        *QUICK,
        toy("Effort"),
        "eval.episodes=0",
        "network.actor_body._target_=tests.user_modules.Residual",
        "dir=own",
    )
    assert "the same actions" in refusal(*PENDULUM, "teacher=own")
    assert "env.privileged=[KEY]" in refusal(
        feature("Cue"), "env.kwargs.continuous=true", "teacher=own"
    )
    shutil.copy("own/last.pt", "lone.pt")
    assert "runs that code" in refusal(toy("Effort"), "teacher=lone.pt")
    assert not Path("run").exists()


@pytest.mark.slow
def test_memory_makes_up_for_the_velocity_that_only_the_teacher_sees(cli):
    cli("algo=sac", "env=Pendulum-v1", "dir=teacher")
    words = "algo=distill", "env=PendulumNoVel-v1", "teacher=teacher"
    cli(*words, "network=gru", "dir=run")
    cli(*words, "dir=mlp")
    assert final("mlp") < 1.1 * scores(cli, "teacher")["return_mean"] < final()


def test_a_teacher_to_whom_the_env_may_mean_something_else(cli):
    def distill(teacher, *words, expect):
        words = *small("algo=distill", *words), *BRIEF, f"teacher={teacher}"
        return cli(*words, expect=expect).err

    kinds = "{kwargs:{g:1.0}}", "{kwargs:{g:2.0}}"
    cli(*PENDULUM, *QUICK, f"env.tasks=[{kinds[0]},{kinds[1]}]", "dir=tasks")
    swapped = f"env.tasks=[{kinds[1]},{kinds[0]}]"
    assert "another order" in distill("tasks", *PENDULUM, swapped, expect=2)
    clipping = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,min_reward:-1}]"
    cli(*PENDULUM, *QUICK, clipping, "dir=wrapped")
    assert "trained with gymnasium.wrappers.ClipReward" in distill("wrapped", *PENDULUM, expect=0)
    sticky = "{_target_:gymnasium.wrappers.StickyAction,repeat_action_probability:0.5}"
    assert "changes the actions" in distill(
        "wrapped", *PENDULUM, f"env.wrappers=[{sticky}]", expect=2
    )
