"""Every size has a stated bound, and a run that cannot fit names the key at fault."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from rltrain.config.limits import BOUNDS
from rltrain.config.nesting import leaves
from rltrain.errors import BadInput
from rltrain.training import sizes
from rltrain.training.config import read_config
from tests.helpers import QUICK, ROOT, compose

CARTPOLE = "env=CartPole-v1"
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(150))
PAST = [
    ([CARTPOLE, "env.num_envs=1e7"], "env.num_envs=10_000_000 is over the limit of 1,048,576"),
    ([CARTPOLE, "env.num_envs=1e6"], "made one by one"),
    ([CARTPOLE, "eval.episodes=1e5", "eval.env.num_envs=1e5"], "eval.env.num_envs=100_000 is"),
    ([CARTPOLE, "eval.env.frame_stack=1e6"], "eval.env.frame_stack=1_000_000 is over"),
    ([CARTPOLE, "eval.episodes=1e9"], "eval.episodes=1_000_000_000 is over"),
    ([CARTPOLE, "algo.epochs=1e9"], "algo.epochs=1_000_000_000 is over"),
    ([CARTPOLE, "steps=1e18"], "steps=1_000_000_000_000_000_000 is over"),
    ([CARTPOLE, "log.every=1e30"], "log.every=1e+30 is over"),
    ([CARTPOLE, f"network.hidden={[4] * 101}"], "101 layers"),
    ([CARTPOLE, "env.kwargs.a=" + "[" * 500 + "]" * 500], "limit of 20 levels"),
    ([CARTPOLE, "-m", "algo.epochs=1,1e9"], "is over the limit"),
    (["check", CARTPOLE, "env.frame_stack=1e9"], "env.frame_stack=1_000_000_000 is over"),
    (["eval", "run", "episodes=1e9"], "episodes=1_000_000_000 is over"),
    (["eval", "run", "env.num_envs=1e9"], "env.num_envs=1_000_000_000 is over"),
]


@pytest.mark.parametrize(("words", "message"), PAST, ids=[message for _, message in PAST])
def test_a_size_past_its_bound_is_refused(cli, words, message):
    assert message in cli(*words, expect=2).err
    assert list(Path().iterdir()) == []


def test_each_bound_is_a_real_key_that_takes_its_bound_and_no_more():
    configs = [
        compose(f"algo={algo}", CARTPOLE).stored()
        for algo in ("ppo", "flash_sac", "dqn", "distill")
    ]
    for key, bound in BOUNDS.items():
        values = next(each for each in configs if key in dict(leaves(each)))
        *parents, name = key.split(".")
        section = values
        for parent in parents:
            section = section[parent]
        before, in_list = section[name], name.endswith("hidden")
        section[name] = [bound.most] if in_list else bound.most
        read_config(values)
        section[name] = [bound.most + 1] if in_list else bound.most + 1
        with pytest.raises(BadInput, match=f"^{key}=.* (is over the limit|1 to {bound.most})"):
            read_config(values)
        section[name] = before


def test_the_users_own_arguments_have_no_bound():
    assert compose("env=Any", f"env.kwargs.size={10**30}").run.env.kwargs == {"size": 10**30}


@pytest.mark.parametrize("path", ["my.yaml", "own/env/Mine.yaml"])
def test_a_chain_of_aliases_is_refused(cli, path):
    Path("own/env").mkdir(parents=True)
    Path("my.yaml").touch()
    Path(path).write_text(CHAIN)
    assert "limit of 20 levels" in cli("my.yaml", "env=Mine", "-cd", "own", expect=2).err


@pytest.mark.parametrize(
    ("words", "culprit"),
    [
        (["network=lstm", "network.memory_size=60000"], "network.memory_size=60_000"),
        (["network.hidden=[60000,60000]"], "network.hidden=[60_000,60_000]"),
        (["algo.rollout_steps=1e8", "algo.epochs=20"], "algo.rollout_steps=100_000_000"),
    ],
)
def test_a_lack_of_memory_is_foreseen(cli, monkeypatch, words, culprit):
    monkeypatch.setattr(sizes, "free_memory", lambda: 8 * 10**9)
    assert f"is free. Lower {culprit}." in cli(CARTPOLE, *QUICK, *words, expect=2).err


def test_large_observations_are_foreseen_too(cli, monkeypatch):
    monkeypatch.setattr(sizes, "free_memory", lambda: 10**6)
    cli(CARTPOLE, *QUICK, "env.frame_stack=4", "steps=32")
    error = cli(CARTPOLE, *QUICK, "env.frame_stack=1000", expect=2).err
    assert "Lower env.frame_stack=1_000." in error


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_a_failed_allocation_names_the_key_at_fault(allocate):
    with (
        pytest.raises(BadInput, match=r"does not fit in memory. Lower env.frame_stack=500\.$"),
        sizes.refusing_what_does_not_fit(compose(CARTPOLE, "env.frame_stack=500")),
    ):
        allocate(10**17)  # past any machine


def test_the_page_of_limits_follows_the_table():
    page = runpy.run_path(str(ROOT / "scripts" / "list_limits.py"))["page"]()
    assert (ROOT / "docs" / "limits.md").read_text(encoding="utf-8") == page
