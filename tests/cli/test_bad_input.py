import os
import sys
from pathlib import Path

import pytest
import torch

from tests.helpers import MAKES_LINKS, QUICK, TOYS, info, toy
from tests.stored_runs import stored_run

CARTPOLE = "env=CartPole-v1"
ONE_ROUND = "steps=32", "eval.episodes=0"
MISTAKES = [
    (["algo=pop", CARTPOLE], "Unknown algo pop. Did you mean ppo?"),
    (["algo=ppo"], "Choose an env"),
    (["env=CartPol-v1"], "Did you mean CartPole-v1?"),
    (["env=pendulum"], "Did you mean Pendulum-v1?"),
    (["env=./nowhere.py:Maze"], "does not exist"),
    ([f"env={TOYS}"], "Name the class"),
    ([toy("Sinpost")], "Did you mean Signpost?"),
    (["env=no_such_package.envs:Maze"], "There is no module"),
    (["env=builtins:object"], "gymnasium.Env"),
    ([toy("Faulty")], "Add env.kwargs.fault="),
    ([toy("Constant"), "env.kwargs.rewrd=1"], "Did you mean reward?"),
    (["env=Pendulum-v1", "env.kwargs.gravity=1"], "takes no env.kwargs.gravity"),
    ([toy("Unbounded"), "algo.squash=true"], "needs bounds"),
    (["algo=td3", CARTPOLE], "Use algo=ppo, algo=sac or algo=dqn"),
    (["algo=td3", toy("Unbounded")], "needs bounds"),
    (["algo=td3", "env=Pendulum-v1", "algo.noise.min_std=0.9"], "at most algo.noise.std"),
    (["algo=dqn", "env=Pendulum-v1"], "Use algo=sac"),
    (["algo=dqn", CARTPOLE, "algo.epsilon=2"], "at most 1"),
    (["algo=dqn", toy("Signpost"), "env.privileged=[sign]"], "no separate critic"),
    (["algo=sac", "env=Pendulum-v1", "network.shared=true"], "algo.critic.sharing"),
    (["algo=sac", "env=Pendulum-v1", "algo.temperature=0"], "learn_temperature=false"),
    (["algo=sac", "env=Pendulum-v1", "algo.buffer_size=1e12", "steps=1e12"], "needs 21,000.0 GB"),
    (["algo=sac", "env=Pendulum-v1", "algo.buffer_size=2", "algo.n_step=3"], "Raise it"),
    (["algo=td3", "env=Pendulum-v1", "algo.learning_starts=1"], "Use algo.warmup_steps"),
    (["env.tasks=[CartPole-v1,Acrobot-v1]"], "Tasks need equal spaces"),
    (["env.tasks=[{kwargs:{}},CartPole-v1]"], "Choose an env"),
    (["env=TorchPendulum", "env.tasks=[{},{}]"], "takes single envs"),
    (["env=TorchPendulum", "env.max_episode_steps=5"], "keeps its own time limit"),
    ([toy("Secret"), "env.privileged=[anser]"], "Did you mean answer?"),
    ([toy("Secret"), "env.privileged=[answer,hint]"], "leaves the actor nothing"),
    ([toy("Secret"), "network.critic_reads=privileged"], "needs env.privileged"),
    (["algo=null", CARTPOLE], "algo cannot be null"),
    (["algo.name=td3", CARTPOLE], "needs continuous actions"),
    (["-m", "algo=ppo,td3", CARTPOLE], "needs continuous actions"),
    ([CARTPOLE, "network.hidden.x=3"], "'x'"),
    ([CARTPOLE, "algo.rollout_steps=1e8", "algo.epochs=1e4"], "does not fit in memory"),
    ([CARTPOLE, "env.log_keys=[step]"], "our own columns"),
    ([CARTPOLE, "device=cuda:1"], "device.training=cuda:1"),
    ([CARTPOLE, f"dir={'x' * 300}"], "too long" if os.name == "posix" else "Cannot write to"),
    ([CARTPOLE, "network=mpl"], "Did you mean mlp?"),
    ([CARTPOLE, "device=gpu"], "Unknown device gpu"),
    ([CARTPOLE, "preset=ppo/Cartpole"], "Did you mean ppo/CartPole-v1?"),
    ([CARTPOLE, "algo.gama=0.9"], "Unknown key algo.gama. Did you mean algo.gamma?"),
    ([CARTPOLE, "+algo.gama=0.9"], "Did you mean algo.gamma?"),
    ([CARTPOLE, "++sede=1"], "Did you mean seed?"),
    ([CARTPOLE, "evl.every=1"], "Did you mean eval.every?"),
    ([CARTPOLE, "gamma=0.9"], "Did you mean algo.gamma?"),
    ([CARTPOLE, "algo.num_envs=3"], "Did you mean env.num_envs?"),
    ([CARTPOLE, "eval.env.kwarg.a=1"], "Unknown key eval.env.kwarg.a"),
    ([CARTPOLE, "eval.env.id=Acrobot-v1"], "same spaces"),
    ([CARTPOLE, "algo.learning_rate=0.1"], "Use algo.lr."),
    ([CARTPOLE, "+total_timesteps=5"], "Use steps."),
    ([CARTPOLE, "algo.gamma=1.5"], "algo.gamma=1.5 should be less than or equal to 1"),
    ([CARTPOLE, "algo.gamma=nan"], "algo.gamma=nan should be"),
    ([CARTPOLE, "algo.lr=-1"], "algo.lr=-1 should be a number of 0 or more"),
    ([CARTPOLE, "algo.lr=fast"], "or a schedule"),
    ([CARTPOLE, "algo.lr={start:1"], "Close each bracket"),
    ([CARTPOLE, "algo.normalize_obs=maybe"], "boolean"),
    ([CARTPOLE, "steps=1.5"], "whole number"),
    ([CARTPOLE, "steps='100'"], "without quotes"),
    ([CARTPOLE, "steps=true"], "whole number"),
    ([CARTPOLE, "steps=0"], "greater than or equal to 1"),
    ([CARTPOLE, "steps="], "needs a value"),
    ([CARTPOLE, "steps=${nothing}"], "nothing"),
    ([CARTPOLE, "steps=1,000,000"], "steps=1_000_000"),
    ([CARTPOLE, "-m", "steps=1,000,000"], "steps=1_000_000"),
    ([CARTPOLE, "network.hidden=64,64"], "network.hidden=[64,64]"),
    ([CARTPOLE, "-m", "network.hidden=64,32"], "should be a list"),
    ([CARTPOLE, "network.hidden=[64,0]"], "network.hidden.1=0"),
    ([CARTPOLE, "network.activation=rleu"], "'relu'"),
    ([CARTPOLE, "seed=1,2"], "add -m"),
    ([CARTPOLE, "-m", "seed=1,1"], "twice"),
    ([CARTPOLE, "-m", "algo.gamma=0.9,2", "dir=sweep"], "algo.gamma=2"),
    (["-m", "env=CartPole-v1,Nope-v0"], "Unknown env Nope-v0"),
    ([CARTPOLE, "-m", "seed=range(0,1000000000000)"], "1,000,000,000,000 jobs"),
    ([CARTPOLE, "-m", "seed=range(40)", "algo.lr=shuffle(range(0,1,0.01))"], "limit is 1,000"),
    ([CARTPOLE, "-m", "algo.lr=range(0,inf,1.0)"], "countless jobs"),
    ([CARTPOLE, "-m", "seed=range(3,3)"], "holds no value"),
    ([CARTPOLE, "-m", "seed=range(0,3,0)"], "a step of 0"),
    ([CARTPOLE, "-m", "algo.lr=interval(0,1)"], "Add hydra/sweeper=optuna"),
    ([CARTPOLE, "-m", "jobs=0"], "jobs=0 should be"),
    ([CARTPOLE, "-m", "jobs=1,2"], "jobs is for the whole sweep"),
    ([CARTPOLE, "-m", "resume=auto"], "needs to know where to look"),
    ([CARTPOLE, "-m", "hydra/launcher=basic", "jobs=2"], "jobs has no effect"),
    ([CARTPOLE, "-m", f"dir={TOYS}/sweep"], "Cannot write to dir="),
    ([CARTPOLE, "time_limit=90"], "90s"),
    ([CARTPOLE, "checkpoint.every=soon"], "a duration"),
    ([CARTPOLE, "resume=auto"], "Add dir="),
    ([CARTPOLE, "eval.every=0", "eval.stop_at=1"], "needs periodic evaluations"),
    ([CARTPOLE, "device.compile=maybe"], "auto, true or false"),
    ([CARTPOLE, "device.training=tpu"], "is not a device"),
    ([CARTPOLE, "device=cpu", "device.precision=tf32"], "only exists on a CUDA GPU"),
    ([CARTPOLE, f"dir={TOYS}/run"], "Cannot write to"),
    ([CARTPOLE, "hydra.run.dir=x"], "Use dir="),
    ([CARTPOLE, "--seed", "1"], "seed=VALUE"),
    ([CARTPOLE, "steps", "=", "5"], "no spaces around"),
    ([CARTPOLE, "--config-dir", "nowhere"], "is not a folder"),
    (["missing.yaml"], "does not exist"),
    (["evl", "run"], "Did you mean eval?"),
    (["eval"], "Name a run"),
    (["eval", "nowhere"], "does not exist"),
    (["eval", str(TOYS)], "is no policy file. A controller is named as"),
    (["eval", str(TOYS.parents[1] / "README.md")], "not an rltrain policy"),
    (["resume"], "Name the run"),
    (["resume", "."], "holds no run"),
]


@pytest.mark.parametrize(("words", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_mistake_gets_its_cause_and_leaves_nothing(cli, words, message):
    result = cli(*words, expect=2)
    assert message in result.err
    assert "Traceback" not in result.err
    assert len(result.err.splitlines()) <= 4
    assert result.out == ""
    assert list(Path().iterdir()) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("word", ["device=cuda", "device=split", "device.inference=cuda:1"])
def test_a_missing_gpu(cli, word):
    assert "Use device=cpu" in cli(CARTPOLE, word, expect=2).err


@pytest.mark.parametrize(
    ("env", "extra", "module"),
    [("LunarLander-v3", "box2d", "Box2D"), ("Hopper-v5", "mujoco", "mujoco")],
)
def test_a_missing_extra_gets_its_install_command(cli, monkeypatch, env, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    here = "env.workers=0", "steps=1"  # another process would find the module
    assert f'pip install "gymnasium[{extra}]"' in cli(f"env={env}", *here, expect=2).err


def test_a_folder_with_a_run_or_with_the_users_files_is_left_alone(cli):
    stored_run("run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "resume=auto" in cli(CARTPOLE, *QUICK, "dir=run", expect=2).err
    assert {path: path.read_bytes() for path in before} == before
    Path("config.yaml").write_text("mine")
    assert "would overwrite config.yaml" in cli(CARTPOLE, "dir=.", expect=2).err


@pytest.mark.parametrize("fault", ["init", "step"])
def test_an_error_in_the_env_shows_the_users_traceback(cli, fault):
    result = cli(toy("Faulty"), *QUICK, f"env.kwargs.fault={fault}", "dir=run", expect=1)
    frames = [line for line in result.err.splitlines() if line.startswith('  File "')]
    assert frames
    assert all(str(TOYS) in frame for frame in frames)
    assert "ZeroDivisionError: the maze has no exit" in result.err
    assert info("run")["status"] == "failed" if fault == "step" else not Path("run").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("obs", "At step 80, env 0 gave NaN or infinity in its observation 'obs'"),
        ("reward", "At step 80, env 0 gave NaN or infinity in its reward"),
        ("cost", "At step 80, env 0 gave NaN or infinity in its cost"),
    ],
)
def test_bad_data_from_the_env_fails_the_run_and_the_checkpoint_stands(cli, fault, message):
    words = f"env.kwargs.fault={fault}", "env.kwargs.at=40", "checkpoint.every=32", "dir=run"
    assert message in cli(toy("Faulty"), *QUICK, *words, expect=1).err
    assert (info("run")["status"], info("run")["step"]) == ("failed", 64)
    cli("resume", "run")


def test_a_diverged_loss_fails_the_run_before_it_is_saved(cli):
    words = "env.kwargs.reward=1e30", "algo.normalize_reward=false", "checkpoint.every=32"
    assert "diverged" in cli(toy("Constant"), *QUICK, *words, "log.every=999", expect=1).err
    assert not list(Path().rglob("*.pt"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([toy("Strays")], "At step 6, env 0 gave an observation 'obs' outside its space"),
        ([toy("Faulty"), "env.kwargs.fault=shape"], "has shape (), but its space has shape (1,)"),
        (["env=Pendulum-v1", "algo.initial_log_std=100"], "from a diverged policy"),
    ],
)
def test_other_faults_name_their_cause(cli, words, message):
    assert message in cli(*QUICK, *words, expect=1).err


@MAKES_LINKS
def test_a_dangling_runs_link_is_reported(cli):
    Path("runs").symlink_to("purged")
    assert "Add dir=" in cli(CARTPOLE, expect=2).err


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        (["algo.squash=true"], "algo.squash has no effect, because the actions are discrete"),
        (["algo.kl_stops_critic=true"], "algo.target_kl is not set"),
        (["algo.normalize_obs=false", "algo.obs_normalizer.clip=1"], "clip has no effect"),
        (["env.cost_key=hazzard"], "info['hazzard']"),
        (["jobs=2"], "jobs has no effect, because this is one run"),
        (["algo.batch_size=500"], "algo.batch_size is cut to 32"),
    ],
)
def test_no_option_is_silently_ignored(cli, words, notice):
    assert notice in cli(CARTPOLE, *QUICK, *ONE_ROUND, *words).err
