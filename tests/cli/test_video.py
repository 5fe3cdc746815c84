import sys

import numpy as np
import pytest
import torch

from tests.helpers import QUICK, column, feature, finish, start, weights

av = pytest.importorskip("av")
LIGHT = "network.cnn_features=8", "algo.epochs=1", "env.num_envs=1", "eval.final_episodes=1"


def frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def test_a_video_holds_each_frame_of_one_episode(cli, tmp_path):
    cli(feature("Painted"), *QUICK, "eval.video=true", "eval.every=64", "dir=run")
    videos = sorted((tmp_path / "run" / "videos").iterdir())
    assert [int(video.stem) for video in videos] == column("run/eval.csv", "step") == [64, 96]
    brightness = [frame.mean() for frame in frames(videos[0])]
    assert brightness == pytest.approx(range(0, 220, 20), abs=3)

    cli("eval", "run", "video=é é.mp4", "video_seconds=0.3", "episodes=1")
    assert len(frames("é é.mp4")) == 4
    assert "Cannot write" in cli("eval", "run", "video=run/last.pt/a.mp4", expect=2).err


def test_filming_changes_no_result(cli):
    cli("env=CartPole-v1", *QUICK, "eval.every=32", "dir=plain")
    cli("env=CartPole-v1", *QUICK, "eval.every=32", "eval.video=true", "dir=filmed")
    assert all(map(torch.equal, weights("plain").values(), weights("filmed").values()))


def test_each_task_gets_a_file(cli):
    cli(feature("Painted"), *QUICK, "env.tasks=[{kwargs:{length:2}},{kwargs:{length:5}}]", "dir=r")
    cli("eval", "r", "video=true", "episodes=2")
    assert [len(frames(f"r/videos/last-task{task}.mp4")) for task in (0, 1)] == [3, 6]


@pytest.mark.parametrize(
    "env",
    [
        "ALE/Breakout-v5",
        *(
            pytest.param(env, marks=pytest.mark.slow)
            for env in ("Pendulum-v1", "LunarLander-v3", "Hopper-v5")
        ),
    ],
)
def test_each_family_renders_without_a_display(env, monkeypatch):
    pytest.importorskip({"LunarLander-v3": "Box2D", "Hopper-v5": "mujoco"}.get(env, "pygame"))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    words = "steps=16", "eval.length_cap=5", "eval.video=true", "eval.video_seconds=0.3", "dir=r"
    result = finish(start(f"env={env}", *QUICK, *words, *LIGHT))
    if "neither is installed" in result.err:
        pytest.skip("needs EGL or OSMesa")
    assert result.status == 0, result.err
    first, *_, last = frames("r/videos/000000000016.mp4")
    assert np.abs(first.astype(int) - last).max() > 50  # it moves
    assert np.ptp(first, axis=2).max() > 20  # in colour


def test_render_uses_the_envs_window_or_ours(cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    cli(feature("Painted"), *QUICK, "dir=own")
    if sys.platform == "linux":
        assert "no display" in cli("eval", "own", "render=true", expect=2).err
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert cli("eval", "own", "render=true").err.count("shown") == 50

    cli("env=ALE/Pong-v5", *QUICK, *LIGHT, "steps=16", "eval.episodes=0", "dir=atari")
    cli("eval", "atari", "render=true", "episodes=1", "length_cap=3")
    pygame = pytest.importorskip("pygame")
    assert pygame.surfarray.array3d(pygame.display.get_surface()).std() > 10
    pygame.display.quit()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([feature("Toll")], "should take render_mode"),
        ([feature("Painted"), "env.kwargs.blank=true"], "(height, width, 3)"),
        (["env=TorchPendulum"], "vector env cannot be rendered"),
        (["env=CartPole-v1", "eval.episodes=0"], "turns them off"),
    ],
)
def test_a_missing_renderer_shows_before_training(cli, tmp_path, words, cause):
    assert cause in cli(*QUICK, *words, "eval.video=true", "dir=run", expect=2).err
    assert not (tmp_path / "run").exists()


def test_a_missing_encoder_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert ".[video]" in cli(feature("Painted"), *QUICK, "eval.video=true", expect=2).err
