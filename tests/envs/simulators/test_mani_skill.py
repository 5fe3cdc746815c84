"""The real ManiSkill. A software Vulkan may clash with MuJoCo's EGL, so `.ci/run` runs it apart."""

from pathlib import Path

import pytest
import torch

from tests.envs.simulators.test_packages import jumps
from tests.helpers import BRIEF, column, small
from tests.training.test_exact_resume import resumed_and_unbroken

PICK_CUBE = "env=mani_skill:PickCube-v1", "env.kwargs.max_episode_steps=5"


@pytest.fixture(autouse=True)
def _vulkan():
    pytest.importorskip("mani_skill")
    try:
        pytest.importorskip("sapien").render.RenderMaterial()
    except RuntimeError:
        pytest.skip("needs a Vulkan driver")


def test_it_gives_the_true_last_observation(build):
    rollout = build(*PICK_CUBE).trainer.collector.collect()
    assert [(x["length"], x["success"]) for x in rollout.episodes] == [(5, 0)] * 6
    to_the_last, to_the_next_first = jumps(rollout, "obs")
    goal = slice(26, 29)
    assert to_the_last[:, goal].max() == 0 < to_the_next_first[:, goal].max()
    assert not torch.equal(*rollout.obs["obs"][0])


@pytest.mark.parametrize(("ignore", "length"), [("false", 3), ("true", 5)])
def test_a_success_is_scored_and_bootstraps(build, monkeypatch, ignore, length):
    from mani_skill.envs.tasks import PickCubeEnv

    evaluate = PickCubeEnv.evaluate
    monkeypatch.setattr(
        PickCubeEnv, "evaluate", lambda env: evaluate(env) | {"success": env.elapsed_steps >= 3}
    )
    collector = build(*PICK_CUBE, f"env.kwargs.ignore_terminations={ignore}").trainer.collector
    rollout = collector.collect()
    assert {(x["length"], x["success"]) for x in rollout.episodes} == {(length, 1)}
    assert not rollout.terminated.any()


def test_it_resumes_in_mid_episode(cli):
    words = *PICK_CUBE, "env.stagger=true", "eval.env.num_envs=1"
    assert "controllers' targets" in resumed_and_unbroken(cli, *words)
    returns = [column(f"{run}/episodes.csv", "return") for run in ("resumed", "unbroken")]
    assert returns[0] == pytest.approx(returns[1], rel=1e-3)


def test_it_is_checked_and_filmed(cli, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr("rltrain.reports.env_check._STEPS", 20)
    assert "Found no fault" in cli("check", *PICK_CUBE).out
    words = *small(*PICK_CUBE), *BRIEF, "eval.env.num_envs=1"
    cli(*words, "steps=32", "eval.video=true", "dir=run")
    assert len(list(Path("run/videos").iterdir())) == 1
    assert "control_mode?" in cli(*words, "env.kwargs.contrl_mode=x", expect=2).err
