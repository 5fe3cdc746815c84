"""Help, `list` and `keys`."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import rltrain
from rltrain.cli.help import COMMANDS
from rltrain.config.nesting import is_under, leaves
from rltrain.errors import BadInput
from tests.helpers import ROOT, compose

ALGOS = sorted(path.stem for path in ROOT.glob("configs/algo/*.yaml"))


def keys(cli, *words):
    return {row.pop("key"): row for row in json.loads(cli("keys", *words, "--json").out)}


def listed(cli, *words):
    return {row.pop("name"): row for row in json.loads(cli("list", *words, "--json").out)}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_help_that_names_its_keys(cli, command):
    module, text = importlib.import_module(COMMANDS[command]), cli(command, "x", "--help").out
    assert text.startswith(f"rltrain {command} ")
    assert text == cli("help", command).out == module.HELP + "\n"
    assert f"  rltrain {command} " in cli("--help").out
    for name, options in vars(module).items():
        if name.endswith("Command"):
            assert [key for key in options.model_fields if f"{key}=" not in text] == []


def test_none_of_them_waits_for_torch():
    calls = [["list"], ["keys", "algo=sac"], *([command, "-h"] for command in COMMANDS)]
    code = f"import sys; from rltrain.cli.main import main; print(set(map(main, {calls})), "
    output = subprocess.check_output([sys.executable, "-c", code + "'torch' in sys.modules)"])
    assert output.splitlines()[-1] == b"{0} False"


def test_list_gives_every_algorithm_and_preset_and_the_envs(cli):
    algos = listed(cli, "algos")
    assert sorted(algos) == ALGOS
    assert all(row["about"] for row in algos.values())
    files = ROOT.glob("configs/preset/*/*.yaml")
    assert set(listed(cli, "presets")) == {f"{file.parent.name}/{file.stem}" for file in files}
    envs = listed(cli, "envs", "pong")
    assert {"dqn", "ppo"} <= set(envs["ALE/Pong-v5"]["presets"])
    assert "CartPole-v1" not in envs
    overview = cli("list").out
    assert all(name in overview for name in (*ALGOS, "Acrobot-v1", "TorchPendulum", "atari"))
    assert "Did you mean algos?" in cli("list", "alogs").err


@pytest.mark.parametrize("algo", ALGOS)
def test_keys_explains_every_key(cli, algo):
    explained = keys(cli, f"algo={algo}")
    assert [key for key, row in explained.items() if not row["meaning"]] == []
    own = compose(f"algo={algo}", "env=CartPole-v1", "preset=none").stored()
    inner = explained.keys() - {"algo", "env", "network", "device"}
    assert [key for key, _ in leaves(own) if not is_under(key, "config_version", *inner)] == []


def test_keys_shows_the_values_that_training_would_use(cli):
    Path("mine.yaml").write_text("env: CartPole-v1\nalgo.epochs: 7")
    found, preset = keys(cli, "mine.yaml", "seed=4"), compose("env=CartPole-v1").algo
    values = [found[key]["value"] for key in ("preset", "algo.gamma", "algo.epochs", "seed")]
    assert values == ["ppo/CartPole-v1", preset.gamma, 7, 4]
    assert keys(cli)["algo.gamma"]["value"] != preset.gamma
    assert "Did you mean algo.gamma?" in cli("keys", "algo.gama=1", expect=2).err


def test_keys_looks_for_words_and_for_the_names_of_sb3(cli):
    assert cli("keys", "algo=sac", "gamma").out.split()[:3] == [
        "algo.gamma=0.99",
        "the",
        "discount",
    ]
    assert "algo.gamma" in keys(cli, "Discount")
    assert list(keys(cli, "learning_rate")) == ["algo.lr"]
    assert "Did you mean gamma?" in cli("keys", "gama").err


def test_a_users_own_files_explain_themselves(cli):
    Path("mine/algo").mkdir(parents=True)
    Path("mine/algo/calm.yaml").write_text(
        "# @package _global_\n# A calm PPO. Try it.\ndefaults: [ppo, _self_]\n"
        "algo:\n  name: calm\n  calmness: 3  # how calm it is\n"
    )
    assert listed(cli, "calm", "--config-dir", "mine")["calm"]["about"] == "A calm PPO"
    found = keys(cli, "algo=calm", "calmness", "--config-dir", "mine")
    assert found == {"algo.calmness": {"value": 3, "meaning": "how calm it is"}}


@pytest.mark.parametrize(
    "words", [("eval", "run", "seed=1,2"), ("eval", "run", "env=A,B"), ("check", "algo=ppo,sac")]
)
def test_only_training_advises_a_sweep(cli, words):
    error = cli(*words, expect=2).err
    assert f"run rltrain {words[0]} once for each" in error
    assert "-m" not in error
    with pytest.raises(BadInput, match="call train once for each"):
        rltrain.train(words[-1])
