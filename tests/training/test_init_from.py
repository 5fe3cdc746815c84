import shutil

import pytest
from torch.testing import assert_close

from tests.helpers import BRIEF, QUICK, feature, info, small, weights


def test_a_new_run_starts_from_the_networks_and_normalisers_of_another(cli, build):
    words = "algo=td3", "env=Pendulum-v1", "algo.normalize_obs=true", "algo.normalize_reward=true"
    cli(*small(*words), *BRIEF, "dir=old")
    td3 = build(*words, "init_from=old", "seed=5").trainer.algorithm
    assert_close(td3.model.state_dict(), weights("old"), rtol=0, atol=0)
    assert_close(td3.critics.target.state_dict(), td3.model.critic.state_dict(), rtol=0, atol=0)
    assert td3.optimizer.steps == 0


def test_a_cost_limit_can_be_added_and_the_run_outlives_its_source(cli):
    cli(feature("Toll"), *QUICK, "dir=old")
    cli(
        feature("Toll"),
        *QUICK,
        "init_from=old/best.pt",
        "algo.cost_limit=1",
        "algo.lr=0",
        "dir=new",
    )
    assert_close(*(weights(run)["actor.head.logits.weight"] for run in ("old", "new")))
    shutil.rmtree("old")
    cli("resume", "new", "steps=128")
    assert info("new")["step"] == 128


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("network.activation=relu", "network.activation tanh, but this run has relu"),
        ("network.critic_hidden=[3]", "do not fit"),
        ("env=Acrobot-v1", "the observations Box(4,)"),
        ("init_from=nowhere", "does not exist"),
    ],
)
def test_weights_that_do_not_fit_are_refused(cli, word, cause):
    cli("env=CartPole-v1", *QUICK, "dir=old")
    assert cause in cli("env=CartPole-v1", *QUICK, "init_from=old", word, expect=2).err
