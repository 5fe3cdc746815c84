from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rltrain.envs.single import EnvMaker, env_makers
from tests.helpers import compose


def make(name):
    return env_makers(compose(f"env={name}").run.env)[0].make()


@pytest.mark.parametrize(("name", "entries"), [("CartPole", [0, 2]), ("Pendulum", [0, 1])])
def test_only_the_velocities_are_hidden(name, entries):
    ours, theirs = make(f"{name}NoVel-v1"), gym.make(f"{name}-v1")
    np.testing.assert_array_equal(ours.reset(seed=1)[0], theirs.reset(seed=1)[0][entries])
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps


@pytest.mark.parametrize(
    ("name", "limit"), [("Hopper", 0.7402), ("HalfCheetah", 3.2096), ("Walker2d", 2.3415)]
)
def test_only_forward_speed_over_the_limit_costs(name, limit):
    pytest.importorskip("mujoco")
    env, costs = make(f"{name}Velocity"), []
    for speed in (limit + 0.15, limit - 0.15, -2 * limit):
        env.reset(seed=0)
        body = env.unwrapped
        body.set_state(
            body.init_qpos + 0.5 * np.eye(body.model.nq)[1], speed * np.eye(body.model.nv)[0]
        )
        costs.append(env.step(np.zeros(env.action_space.shape))[-1]["cost"])
    assert costs == [1, 0, 0]


def test_a_shipped_env_imports_nothing_that_its_arguments_name(cli):
    words = "env=CartPoleNoVel-v1", "env.kwargs.base=this:CartPole-v1"
    assert "not a registered env" in cli(*words, expect=2).err


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "HalfCheetahVelocity"])
def test_mujoco_warns_on_standard_error_and_leaves_no_log_file(name, capsys):
    mujoco = pytest.importorskip("mujoco")
    mujoco.set_mju_user_warning(None)
    body = EnvMaker(compose(f"env={name}").run.env.specs()[0]).make().unwrapped
    body.data.qvel[:] = np.nan
    mujoco.mj_step(body.model, body.data)
    assert "MuJoCo: Nan" in capsys.readouterr().err
    assert list(Path().iterdir()) == []
