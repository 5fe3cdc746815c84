"""A run that has started keeps its config, through upgrades and damage."""

import shlex
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch
import yaml

from rltrain.cli.hydra.composer import Composer
from rltrain.config import migrations
from rltrain.config.changes import differences
from rltrain.envs.making import make_envs
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import read_stored_config
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import MASK
from rltrain.training.config import read_config
from tests.helpers import QUICK, ROOT, compose, info

OLD_RUN = ROOT / "tests" / "fixtures" / "format-1" / "dqn-stacked"
GLOBAL = "# @package _global_\n"
SHORT = "algo.rollout_steps=4", "eval.episodes=0", "steps=32"
MASKED_VECTOR = """
import gymnasium as gym

class Masked(gym.Wrapper):
    def action_masks(self):
        return [True, True]

def make(num_envs):
    makers = [lambda: Masked(gym.make("CartPole-v1"))] * num_envs
    return gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
"""


def config(folder="run"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text(encoding="utf-8"))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def test_the_config_has_a_version_and_the_checkpoint_has_a_copy(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    assert config()["config_version"] == migrations.VERSION
    assert torch.load(max(Path("run/checkpoints").iterdir()))["config"] == config()
    write("run/config.yaml", yaml.safe_dump(config() | {"config_version": 99}))
    assert "Upgrade rltrain" in cli("resume", "run", expect=2).err
    assert "Upgrade rltrain" in cli("run/config.yaml", expect=2).err


def test_a_key_that_an_old_config_lacks_gets_its_old_value(cli, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_KEYS, "algo.double_q", False)  # the default is true
    monkeypatch.setitem(migrations.ADDED_KEYS, "algo.epochs", 1)  # another algorithm's
    shutil.copytree(OLD_RUN, "run")
    old = config()
    del old["algo"]["double_q"]
    for path in ("old.yaml", "run/config.yaml"):
        write(path, yaml.safe_dump(old, sort_keys=False))
    cli("resume", "run", "steps=72")
    cli("old.yaml", "steps=8", "dir=repeated")
    assert [config(run)["algo"]["double_q"] for run in ("run", "repeated")] == [False, False]
    assert compose("algo=dqn", "env=CartPole-v1").algo.double_q


def test_stored_values_beat_shipped_defaults_and_presets(cli):
    words = "env=Pendulum-v1", *SHORT
    earlier = (
        "algo.squash=true",
        "network.hidden=[8]",
        "log.every=16",
        "algo.lr={start:1e-3,end:0}",
    )
    cli(*words, *earlier, "dir=run")  # as if the preset and the defaults had been these
    assert "Resuming at step 32" in cli(*words, "steps=64", "dir=run", "resume=auto").err
    assert info("run")["resumes"][0]["changes"] == {"steps": [32, 64]}
    refused = cli(*words, "steps=96", "algo.squash=false", "dir=run", "resume=auto", expect=2)
    assert "algo.squash cannot change" in refused.err

    cli(*words, "init_from=run", "dir=next")
    assert (config("next")["algo"]["squash"], config("next")["network"]["hidden"]) == (True, [8])
    assert not compose(*words).algo.squash


def test_the_users_words_and_files_beat_stored_values(cli):
    def run(steps, value, *more):
        write("own/algo/mine.yaml", f"defaults: [ppo, _self_]\nclip_range: {value}")
        write("own/preset/mine/CartPole-v1.yaml", f"{GLOBAL}algo: {{gae_lambda: {value}}}")
        write("my.yaml", f"algo: {{name: mine, value_weight: {value}}}\nenv: CartPole-v1")
        words = f"algo.optimizer={{beta1:{value}}}", f"steps={steps}", "-cd", "own"
        cli("my.yaml", *SHORT, *words, *more, "dir=run", "resume=auto")

    run(32, 0.1, "algo.optimizer.beta2=0.5")
    run(64, 0.3, "device=cpu")
    assert set(info("run")["resumes"][0]["changes"]) == {
        *("algo.clip_range", "algo.gae_lambda", "algo.value_weight", "algo.optimizer.beta1"),
        *("steps", "device.training", "device.inference"),
    }


def test_a_run_keeps_its_lack_of_a_preset(cli):
    words = "env=FrozenLake-v1", *SHORT, "dir=run", "resume=auto", "-cd", "own"
    Path("own").mkdir()
    cli(*words)
    write("own/preset/ppo/FrozenLake-v1.yaml", GLOBAL + "algo: {epochs: 1}")
    cli(*words, "steps=64")
    assert (config()["preset"], config()["algo"]["epochs"]) == (None, 8)
    assert "preset cannot change" in cli(*words, "preset=ppo/FrozenLake-v1", expect=2).err


def test_a_config_cut_anywhere_gives_way_to_the_checkpoints_copy(cli):
    cli("env=CartPole-v1", *QUICK, "checkpoint.keep=12", "label=é", "dir=run")
    whole, values = Path("run/config.yaml").read_bytes(), config()
    for length in (*range(0, len(whole), 61), *range(len(whole) - 12, len(whole))):
        Path("run/config.yaml").write_bytes(whole[:length])
        assert read_stored_config(RunFolder(Path("run"))) == migrations.upgraded(values), length
    Path("run/config.yaml").write_bytes(whole[: whole.index(b"\nnetwork:") + 1])
    assert "the checkpoint's copy is used" in cli("resume", "run", "steps=128").err
    assert config() == values | {"steps": 128}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[: text.index("\neval:") + 1], "it lacks eval, log, checkpoint"),
        (lambda text: text.replace("  gamma: 0.99\n", ""), "algo.gamma needs a value"),
        (lambda text: text.replace("label: null", "label: ${seed}"), "Write the value itself"),
    ],
)
def test_a_spoiled_config_without_a_copy_is_refused_and_left_alone(cli, spoil, cause):
    shutil.copytree(OLD_RUN, "run")
    spoiled = spoil(Path("run/config.yaml").read_text(encoding="utf-8"))
    write("run/config.yaml", spoiled)
    assert cause in cli("resume", "run", "steps=128", expect=2).err
    assert Path("run/config.yaml").read_text(encoding="utf-8") == spoiled


def test_an_old_run_without_a_config_goes_on_by_its_first_command(cli, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_KEYS, "algo.double_q", False)
    shutil.copytree(OLD_RUN, "run")
    Path("run/config.yaml").unlink()
    assert "repeat the run's command" in cli("resume", "run", expect=2).err
    cli(*shlex.split(info("run")["command"])[1:], "steps=72", "dir=run", "resume=auto")
    assert (info("run")["step"], config()["algo"]["double_q"]) == (72, False)


def test_an_edit_of_the_config_applies_and_is_recorded(cli):
    cli("env=CartPole-v1", *QUICK, "dir=run")
    text = Path("run/config.yaml").read_text(encoding="utf-8")
    write("run/config.yaml", text.replace("steps: 96", "steps: 128"))
    assert "the checkpoint was made with 96" in cli("resume", "run").err
    assert info("run")["resumes"][0]["changes"] == {"steps": [96, 128]}


def test_a_users_yaml_that_lacks_a_key_gets_the_fix_and_no_old_value():
    values = Composer([]).values(["env=CartPole-v1"])
    del values["algo"]["pink_noise"]
    with pytest.raises(BadInput, match=r"algo.pink_noise needs a value.\n.*defaults: \[ppo"):
        read_config(values)
    assert read_config(migrations.upgraded(values)).algo.pink_noise is False


def test_only_a_stored_config_may_hold_another_algorithms_key():
    with pytest.raises(BadInput, match=r"Unknown key algo\.prioritized"):
        compose("algo=ppo", "env=CartPole-v1", "algo.prioritized=false")


@pytest.mark.parametrize(
    ("fixture", "seed_bits", "is_old"),
    [
        ("format-1/dqn-stacked", None, True),
        ("format-2/dqn-prioritized", 32, True),  # as a run of format 1 that was resumed since
        ("format-2/dqn-prioritized", 31, False),
    ],
)
def test_a_stored_run_keeps_its_trial_and_its_lack_of_adapters(fixture, seed_bits, is_old):
    stored = config(OLD_RUN.parents[1] / fixture)
    stored["env"] |= {"seed_bits": seed_bits} if seed_bits else {}
    env = read_config(migrations.upgraded(stored)).run.env
    assert (env.force_trial, env.adapt_same_step) == (is_old, not is_old)


@pytest.mark.parametrize(
    ("word", "adapts"), [("env.seed_bits=32", True), ("env.adapt_same_step=false", False)]
)
def test_only_its_own_key_takes_a_vector_envs_adapter_away(word, adapts):
    """The adapter is what finds the masks of the envs inside a vector."""
    write("masked.py", MASKED_VECTOR)
    with closing(make_envs(compose("env=./masked.py:make", word).run.env, HOST)) as envs:
        assert (MASK in envs.observations.parts) == adapts


def test_a_nan_among_the_kwargs_is_no_change():
    before, after = ({"env": {"kwargs": {"fill": float("nan")}}, "steps": n} for n in (1, 2))
    assert differences(before, after) == {"steps": [1, 2]}
