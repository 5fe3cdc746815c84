import numpy as np
import pytest

from tests.helpers import QUICK, column, info
from tests.toy_envs import Constant

NOTICE = "It may be stuck in a loop."


class Zigzag(Constant):
    """Pays for each change of action, and shows nothing that would tell the steps apart."""

    def step(self, action):
        changed, self.last = self.age > 0 and action != self.last, action
        self.age += 1
        return self.observe(), float(changed), self.age == 4, False, {}


ZIGZAG = f"env={__file__}:Zigzag", *QUICK, "steps=256", "dir=run"


def test_training_eval_and_compare_say_that_sampling_scores_more(cli):
    assert f"{NOTICE} To score it as it samples: rltrain eval run determ" in cli(*ZIGZAG).err
    returns = column("run/episodes.csv", "return")
    expected = {"episodes": 64, "return_mean": np.mean(returns), "return_std": np.std(returns)}
    assert info("run")["sampled"] == pytest.approx(expected)
    assert NOTICE in cli("eval", "run").err
    assert NOTICE not in cli("eval", "run", "deterministic=false").err
    assert "scored far more in training" in cli("compare", "run").err


@pytest.mark.parametrize("word", ["eval.deterministic=false", "eval.env.max_episode_steps=1"])
def test_a_gap_that_has_another_cause_gets_no_notice(cli, word):
    assert NOTICE not in cli(*ZIGZAG, word).err


def test_a_policy_that_does_as_well_without_sampling_gets_none(cli):
    words = f"env={__file__}:Constant", *ZIGZAG[1:], "env.kwargs.terminate_after=4"
    assert NOTICE not in cli(*words).err
    assert info("run")["sampled"]["episodes"] == 64
