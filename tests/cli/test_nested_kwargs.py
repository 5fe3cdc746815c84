"""Tasks, `eval.env` and `rltrain eval` all change nested kwargs by one rule."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from rltrain.envs.spec import EnvOptions
from tests.helpers import QUICK, compose, info

ROAD = """
import gymnasium as gym
import numpy as np

class Road(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, config):
        self.config = {"lanes": 1, "duration": 9} | config

    def reset(self, *, seed=None, options=None):
        self.left = self.config["duration"]
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), self.config["lanes"], self.left == 0, False, {}
"""
WORDS = "env=./road.py:Road", "env.kwargs.config={lanes:3,duration:5}", *QUICK, "dir=run"


@pytest.fixture(autouse=True)
def _road():
    Path("road.py").write_text(ROAD, encoding="utf-8")


def score(cli, *words):
    return json.loads(cli("eval", "run", "episodes=2", *words, "--json").out)["return_mean"]


def test_evaluations_keep_the_siblings_of_what_they_change(cli):
    cli(*WORDS, "eval.env.kwargs.config.lanes=2")
    assert info("run")["final_evaluation"]["return_mean"] == 2 * 5
    assert score(cli, "env.kwargs.config.lanes=4") == 4 * 5
    assert score(cli, "env.kwargs.config.duration=2", "env.kwargs.config={lanes:7}") == 7 * 2
    assert score(cli, "env.kwargs.config.lanes=4", "env.nested_kwargs=replace") == 4 * 9


def test_tasks_keep_the_siblings_and_the_evaluation_goes_on_top():
    tasks = "env.tasks=[{kwargs:{a:{b:{x:5}}}},{}]"
    config = compose("env=Any", "env.kwargs.a={b:{x:1,y:2},z:3}", tasks, "eval.env.kwargs.a.b.y=7")
    for env, y in ((config.run.env, 2), (config.eval_env, 7)):
        assert [spec.kwargs["a"] for spec in env.specs()] == [
            {"b": {"x": x, "y": y}, "z": 3} for x in (5, 1)
        ]


def test_typed_overrides_merge_into_each_task_of_a_run_that_replaces():
    words = "env.kwargs.a={x:1,y:2}", "env.tasks=[{kwargs:{a:{x:5}}},{}]"
    env = compose("env=Any", *words, "env.nested_kwargs=replace").run.env
    changed = EnvOptions(**env.with_overrides({"kwargs": {"a": {"z": 3}}}))
    assert [spec.kwargs["a"] for spec in changed.specs()] == [
        {"x": 5, "z": 3},
        {"x": 1, "y": 2, "z": 3},
    ]


def test_a_run_from_the_release_keeps_its_rule_with_a_notice(cli):
    cli(*WORDS, "eval.env.kwargs.config.lanes=2", "env.nested_kwargs=replace")
    config = yaml.safe_load(Path("run/config.yaml").read_text(encoding="utf-8"))
    del config["config_version"], config["env"]["nested_kwargs"]
    Path("run/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    policy = torch.load("run/last.pt")
    del policy["origin"]["env"]["nested_kwargs"]
    torch.save(policy, "run/last.pt")

    assert score(cli, "env.kwargs.config.duration=4") == 2 * 4
    assert "drops config.duration" in cli("eval", "run", "episodes=1").err
    result = cli(*WORDS, "eval.env.kwargs.config.lanes=2", "resume=auto", "steps=128")
    assert "drops config.duration from the kwargs" in result.err
    assert info("run")["final_evaluation"]["return_mean"] == 2 * 9
