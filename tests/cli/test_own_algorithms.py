"""A user's variant of an algorithm: its YAML, its class and its presets."""

from pathlib import Path

import pytest

from rltrain.cli.hydra.composer import Composer
from tests.helpers import QUICK, ROOT, info

GLOBAL = "# @package _global_\n"
SHIPPED = sorted(path.stem for path in ROOT.glob("configs/algo/*.yaml"))


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding=encoding)


def values(*words):
    composer = Composer(words, "own")
    return composer.values(composer.read([], words, sweeping=False))


def test_every_shipped_file_has_the_same_shape():
    for path in ROOT.glob("configs/algo/**/*.yaml"):
        text = path.read_text(encoding="utf-8")
        assert text.startswith(GLOBAL), path
        assert "\nalgo:\n" in text, path


@pytest.mark.parametrize("parent", SHIPPED)
def test_a_variant_that_changes_nothing_equals_its_parent_preset_included(parent):
    write("own/algo/mine.yaml", f"{GLOBAL}defaults: [{parent}, _self_]\nalgo: {{name: {parent}}}")
    env = "env=CartPole-v1" if parent == "dqn" else "env=Pendulum-v1"
    assert values("algo=mine", env) == values(f"algo={parent}", env)


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [ppo, _self_]\nepochs: 3",
        "\ufeff" + GLOBAL + "defaults: [ppo, _self_]\nalgo: {epochs: 3}",
    ],
)
def test_other_spellings_of_a_variant_work(text):
    write("own/algo/mine.yaml", text)
    words = "env=CartPole-v1", "preset=none"
    assert values("algo=mine", *words) == values("algo=ppo", "algo.epochs=3", *words)


def test_a_variant_keeps_its_own_values_over_an_inherited_preset():
    write("own/algo/long.yaml", GLOBAL + "defaults: [dqn, _self_]\nalgo: {n_step: 7}")
    write("own/algo/longer.yaml", GLOBAL + "defaults: [long, _self_]\nsteps: 5")
    config = values("algo=longer", "env=CartPole-v1")
    assert (config["preset"], config["algo"]["batch_size"]) == ("dqn/CartPole-v1", 64)
    assert (config["algo"]["n_step"], config["steps"]) == (7, 5)
    assert values("algo=longer", "env=CartPole-v1", "steps=9")["steps"] == 9
    write("own/preset/long/CartPole-v1.yaml", GLOBAL + "algo: {n_step: 2}")
    config = values("algo=longer", "env=CartPole-v1")
    assert (config["preset"], config["algo"]["n_step"]) == ("long/CartPole-v1", 2)


def test_inheriting_stops_at_the_nearest_shipped_algorithm():
    write("own/algo/mine.yaml", GLOBAL + "defaults: [fast_td3, _self_]")
    assert values("algo=td3", "env=BipedalWalker-v3")["preset"] == "td3/BipedalWalker-v3"
    assert values("algo=mine", "env=BipedalWalker-v3")["preset"] is None


def test_a_class_in_a_file_trains_and_resumes_from_another_folder(cli, monkeypatch):
    write("code/mine.py", "from rltrain.algorithms.ppo import PPO\nclass Mine(PPO): ...\n")
    cli("env=CartPole-v1", *QUICK, "algo._target_=./code/mine.py:Mine", "dir=run")
    monkeypatch.chdir("run/checkpoints")
    cli("resume", "..", "steps=128")
    assert info("..")["step"] == 128


UNUSED = """
from typing import Annotated
from rltrain.algorithms import PPO, PPOOptions
from rltrain.config.options import Needs

class Options(PPOOptions):
    calm: bool
    calm_weight: Annotated[float, Needs("calm")]

    def unused_keys(self, actions):
        unused = super().unused_keys(actions) | {"gae_lambda": f"it acts in {actions}"}
        del unused["squash"]
        return unused

class Mine(PPO):
    options_type = Options
"""


@pytest.mark.parametrize("calm", ["false", "true"])
def test_a_users_options_mark_unused_keys_on_a_field_or_by_a_method(cli, calm):
    write("mine.py", UNUSED)
    own = "algo._target_=./mine.py:Mine", f"algo.calm={calm}", "algo.calm_weight=1"
    typed = "algo.gae_lambda=0.5", "algo.squash=false", "algo.initial_log_std=0"
    err = cli("env=CartPole-v1", *QUICK, "steps=32", *own, *typed).err
    assert ("calm_weight has no effect, because algo.calm is false" in err) == (calm == "false")
    assert "algo.gae_lambda has no effect, because it acts in Discrete(2)" in err
    assert "algo.initial_log_std has no effect" in err
    assert "algo.squash" not in err


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("./gone.py:Mine", "gone.py, which does not exist"),
        ("./gone.py", "should name a class"),
        ("rltrain.algorithms.ppo.PPo", "Did you mean PPO?"),
        ("pathlib.Path", "is not an algorithm"),
    ],
)
def test_a_wrong_target_gets_its_cause(cli, target, message):
    assert message in cli("env=CartPole-v1", f"algo._target_={target}", expect=2).err
