import functools
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rltrain.cli.hydra.composer import Composer
from tests.helpers import QUICK, ROOT, compose, info, rows, toy


def shown(cli, *words):
    return yaml.safe_load(cli(*words, "--cfg", "job").out)


@functools.cache
def without_a_preset(algo):
    return compose(f"algo={algo}", "env=Hopper-v5", "preset=none")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def test_the_help_is_ours_and_waits_for_no_library():
    code = (
        "import sys; from rltrain.cli.main import main; main(['env=x', '--help']); "
        "print({'torch', 'hydra', 'numpy'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "rltrain algo=ppo env=CartPole-v1" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize("number", ["1e3", "1_000", "1000.0"])
def test_whole_numbers_may_be_spelled_as_people_do(number):
    keys = "steps", "seed", "checkpoint.every", "algo.batch_size", "device.threads"
    config = compose("env=CartPole-v1", *(f"{key}={number}" for key in keys))
    run = config.run
    values = run.steps, run.seed, run.checkpoint.every, config.algo.batch_size, run.device.threads
    assert list(map(repr, values)) == ["1000"] * 5


@pytest.mark.parametrize(
    ("words", "preset", "epochs"),
    [
        (["env=CartPole-v1"], "ppo/CartPole-v1", 20),
        (["env=CartPole-v1", "algo.epochs=3"], "ppo/CartPole-v1", 3),
        (["env=CartPole-v1", "preset=none"], None, 8),
        (["env=CartPole-v1", "preset=null"], None, 8),
        (["env=CartPole-v1", "~preset"], None, 8),
        (["env=FrozenLake-v1"], None, 8),
        (["env=phys2d/CartPole-v1"], None, 8),
        (["env=MountainCar-v0", "preset=ppo/CartPole-v1"], "ppo/CartPole-v1", 20),
    ],
)
def test_presets(words, preset, epochs):
    config = compose(*words)
    assert (config.run.preset, config.algo.epochs) == (preset, epochs)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/preset/*/*.yaml")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_every_preset_is_valid(path):
    algo, name = path.parent.name, path.stem
    words = [f"env={name}"] if name[0].isupper() else ["env=Hopper-v5", f"preset={algo}/{name}"]
    config, plain = compose(f"algo={algo}", *words), without_a_preset(algo)
    assert config.run.preset == f"{algo}/{name}"
    assert (config.algo, config.run.steps) != (plain.algo, plain.run.steps)


@pytest.mark.parametrize(
    ("words", "preset", "seed"),
    [
        (["env=ALE/Pong-v5"], "mine/atari", 7),
        (["env=PongNoFrameskip-v4"], "mine/atari", 7),
        (["env=ALE/Pong-v5", "seed=1"], "mine/atari", 1),
        (["env=ALE/Qbert-v5"], "mine/ALE/Qbert-v5", 8),
        (["env=ALE/Pong-v5", "preset=none"], None, 0),
        (["env=ALE/Pong-v5", "algo=bare"], "ppo/atari", 0),
        (["env=FrozenLake-v1"], None, 0),
    ],
)
def test_an_atari_game_without_a_preset_takes_the_familys(cli, words, preset, seed):
    for algo in ("mine", "bare"):
        write(f"own/algo/{algo}.yaml", "defaults: [ppo, _self_]")
    write("own/preset/mine/atari.yaml", "# @package _global_\nseed: 7\n")
    write("own/preset/mine/ALE/Qbert-v5.yaml", "# @package _global_\nseed: 8\n")
    words = ["algo=mine", *words]
    assert Composer(words, "own").values(words)["preset"] == preset
    assert shown(cli, *words, "-cd", "own")["seed"] == seed


def test_a_file_beats_the_preset_and_the_command_line_beats_the_file(cli):
    write("my.yaml", "env: CartPole-v1\nalgo: {epochs: 3, gamma: 0.5, lr: 0.1}\nlog:\n")
    algo = shown(cli, "algo.gamma=0.25", "my.yaml")["algo"]
    assert [algo[key] for key in ("gae_lambda", "epochs", "lr", "gamma")] == [0.8, 3, 0.1, 0.25]
    other = shown(cli, "my.yaml", "env=Acrobot-v1")
    assert (other["env"]["id"], other["algo"]["gae_lambda"]) == ("Acrobot-v1", 0.94)


def test_a_group_on_the_command_line_is_not_undone(cli):
    write("own/network/wide.yaml", "encoder: mlp\nhidden: [512]\n")
    write("my.yaml", "network: {hidden: [8], activation: relu}\ndevice: {training: cuda}\n")
    config = shown(cli, "my.yaml", "network=wide", "device=cpu", "-cd", "own")
    assert (config["network"]["hidden"], config["network"]["activation"]) == ([512], "relu")
    assert config["device"]["training"] == "cpu"


@pytest.mark.parametrize("flags", [["--config-dir", "own"], ["hydra.searchpath=[file://own]"]])
def test_the_users_own_groups_are_found(cli, flags):
    write("own/env/Short.yaml", "id: CartPole-v1\nmax_episode_steps: 5\n")
    write("own/preset/ppo/Short.yaml", "# @package _global_\nseed: 7\n")
    write("own/experiment/long.yaml", "# @package _global_\nsteps: 12345\n")
    config = shown(cli, "env=Short", *flags, "+experiment=long")
    assert (config["env"]["max_episode_steps"], config["seed"], config["steps"]) == (5, 7, 12345)


def test_a_users_algorithm_resumes_without_its_config_dir(cli):
    write("own_algorithm.py", "from rltrain.algorithms.ppo import PPO\nclass Mine(PPO): ...\n")
    write("own/algo/mine.yaml", "defaults: [ppo, _self_]\nname: mine\n_target_: own_algorithm.Mine")
    cli("algo=mine", "env=CartPole-v1", *QUICK, "eval.episodes=0", "dir=run", "--config-dir", "own")
    assert "rltrain: mine" in cli("resume", "run", "steps=128").err


@pytest.mark.parametrize("note", ["'1e3'", r"'\${HOME}'", "'no'"])
def test_a_runs_config_repeats_the_run(cli, note):
    words = f"env.kwargs.note={note}", "env.log_keys=[note]", "algo.lr={start:1e-2,end:1e-5}"
    cli(toy("Reporter"), *QUICK, *words, "dir=first")
    cli("first/config.yaml", "dir=second")
    assert rows("first/episodes.csv")[0]["note"] == note.strip("'\\")
    for name in ("config.yaml", "episodes.csv", "last.pt"):
        assert Path("first", name).read_bytes() == Path("second", name).read_bytes()
    assert info("second")["label"] is None


def test_a_file_may_have_dotted_keys(cli):
    write("my.yaml", "algo: sac\nalgo.critic.count: 5\nenv.num_envs: 3\nenv: Pendulum-v1\n")
    config = shown(cli, "my.yaml")
    assert (config["algo"]["name"], config["algo"]["critic"]["count"]) == ("sac", 5)
    assert (config["env"]["id"], config["env"]["num_envs"]) == ("Pendulum-v1", 3)


def test_a_schedule_does_not_inherit_the_fraction_of_the_one_it_replaces(cli):
    write("my.yaml", "algo: {epsilon: {start: 1, end: 0}}")
    for word, fraction in [
        ("my.yaml", 1),
        ("algo.epsilon={start:1,end:0}", 1),
        ("algo.epsilon.end=0", 0.08),
    ]:
        assert (
            shown(cli, "algo=dqn", "env=CartPole-v1", word)["algo"]["epsilon"]["fraction"]
            == fraction
        )


def test_a_runs_config_repeats_without_the_folder_of_its_preset(cli):
    write("own/preset/ppo/tuned.yaml", "# @package _global_\nseed: 7\n")
    cli("env=CartPole-v1", *QUICK, "preset=ppo/tuned", "-cd", "own", "dir=first")
    cli("first/config.yaml", "dir=second")
    assert rows("first/episodes.csv") == rows("second/episodes.csv")
