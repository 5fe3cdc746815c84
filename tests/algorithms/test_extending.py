"""The docs' examples, run as a user would: from a package outside the repository."""

import importlib
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.errors import BadInput
from tests.helpers import ROOT, column, info, small, toy, train_rounds, weights
from tests.training.test_exact_resume import COMPILED, SHORT, assert_exact, resumed_and_unbroken

PAGE = (ROOT / "docs" / "new-algorithm.md").read_text(encoding="utf-8")
PACKAGES = "algorithms", "data", "maths", "networks", "spaces"
CONFIGS = "--config-dir", "my_configs"


@pytest.fixture(autouse=True)
def _lab(monkeypatch):
    for name, text in re.findall(r"In `(.*?)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    Path("lab/__init__.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("words", "obs"),
    [
        (["algo=calm", "env=Pendulum-v1"], [0.6, 0.8, -1.0]),
        (["algo=newer", "env=Pendulum-v1"], [0.6, 0.8, -1.0]),
        (["algo=duelling", "env=CartPole-v1"], [0.1, -0.2, 0.1, 0.3]),
    ],
    ids=["loss", "sampler", "model"],
)
def test_each_trains_compiled_resumes_exactly_loads_and_exports(cli, words, obs):
    resumed_and_unbroken(cli, *words, SHORT, COMPILED, *CONFIGS)
    assert_exact()
    assert info("resumed")["resolved"]["compile"] is True

    is_own_model = words[0] == "algo=duelling"  # the others' policies need none of their code
    policy = rltrain.load("resumed", trust_code=is_own_model)
    cli("export", "resumed", "out=policy.pt2", *["trust_code=true"] * is_own_model)
    exported = torch.export.load("policy.pt2").module()(torch.tensor([obs]))
    np.testing.assert_allclose(exported[0], policy.act(np.float32(obs)), atol=1e-5)


def test_the_extra_loss_is_logged_and_pulls_actions_to_where_it_balances(cli):
    actions = []
    for weight in (0, 20):
        words = toy("Lean"), f"algo.calm_weight={weight}", "algo.lr=0.01", "eval.episodes=0"
        cli(*small("algo=calm", *words), "steps=640", f"dir={weight}", *CONFIGS)
        actions.append(rltrain.load(str(weight)).act(np.ones(1))[0])
    assert actions[0] > 0.7
    assert abs(actions[1]) < 0.15
    assert max(column("20/metrics.csv", "train/calm_loss")) > 0


def test_the_sampler_favours_newer_steps_as_the_larger_of_two_draws_does(build):
    means = []
    for words in ([], ["algo.sampler._target_=lab.newer.Newer"]):
        sizes = "algo.batch_size=2000", "algo.warmup_steps=1000"
        trainer = build("algo=td3", "env=Pendulum-v1", *sizes, *words).trainer
        train_rounds(trainer, 25)
        experience = trainer.algorithm.experience
        experience.draws.redraw()
        means.append(experience.batch().places.position.float().mean().item() / 100)
    assert means == pytest.approx([1 / 2, 2 / 3], abs=0.03)


def test_a_users_model_loads_only_when_trusted_and_answers_with_its_own_head(cli):
    words = "algo=duelling", toy("Lean"), "env.kwargs.discrete=true", "algo.lr=0.02"
    cli(*small(*words), "algo.epsilon=1", "steps=400", "eval.episodes=0", "dir=run", *CONFIGS)
    del sys.modules["lab.duelling"]
    with pytest.raises(BadInput, match=r"lab\.duelling:DuellingModel.*trust_code"):
        rltrain.load("run")
    assert "lab.duelling" not in sys.modules
    assert "actor.head.state_value.weight" in weights("run")
    policy = rltrain.load("run", trust_code=True)
    values = [policy.value(np.ones(1), action) for action in (-1, 0, 1)]
    assert values == pytest.approx([-1, 0, 1], abs=0.1)


@pytest.mark.parametrize("as_released", [False, True])
def test_the_example_algorithm_doubles_the_gaps_between_actions(cli, as_released):
    if as_released:
        shutil.copytree(ROOT / "tests/fixtures/format-1/user-code", ".", dirs_exist_ok=True)
    body = "network.actor_body._target_=./residual.py:Residual", "network.actor_body.width=16"
    words = "env.kwargs.discrete=true", "algo.lr=0.02", "algo.target_every=32", "algo.epsilon=1"
    words = *small("algo=gap", toy("Lean"), *words), *(body if as_released else ())
    cli(*words, "steps=1200", "dir=run", *CONFIGS)
    policy = rltrain.load("run", trust_code=as_released)
    values = [policy.value(np.ones(1), action) for action in (-1, 0, 1)]
    assert values == pytest.approx([-3, -1, 1], abs=0.2)


def test_the_examples_use_public_names_only_and_each_public_name_is_documented():
    assert set(re.findall(r"from rltrain\.(\S+) import", PAGE)) <= set(PACKAGES)
    reference = PAGE.partition("\n## Reference\n")[2]
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", reference))))
    for package in (importlib.import_module(f"rltrain.{name}") for name in PACKAGES):
        assert set(package.__all__) - documented == set()
        assert all(getattr(package, name) is not None for name in package.__all__)
