import sys
from pathlib import Path

import numpy as np
import pytest

import rltrain
from rltrain.errors import BadInput
from tests.helpers import BRIEF, QUICK, ROOT, info, small, toy, weights

MODULES = ROOT / "tests" / "user_modules.py"


def bodies(name):
    return [f"network.{role}_body._target_={MODULES}:{name}" for role in ("actor", "critic")]


@pytest.mark.parametrize("name", ["Residual", "Whole"])
@pytest.mark.parametrize("algo", ["ppo", pytest.param("td3", marks=pytest.mark.slow)])
def test_a_users_bodies_learn(cli, algo, name):
    words = (
        f"algo={algo}",
        "algo.lr=0.01",
        f"steps={960 if algo == 'ppo' else 600}",
        "eval.every=0",
    )
    cli(toy("Lean"), *small(*words), *bodies(name), "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] > 0.9
    policy = rltrain.load("run", trust_code=True)
    width = {"Residual": 7, "Whole": 6}[name]
    assert policy.features([1.0]).shape == (width,)
    of_critics = policy.features([1.0], of="critic")
    assert of_critics.shape == ((width,) if algo == "ppo" else (2, width))
    assert algo == "ppo" or not np.allclose(*of_critics)


def test_loading_imports_a_users_module_only_when_allowed(cli):
    source = "import pathlib\nfrom torch.nn import Linear\npathlib.Path('imported').touch()\n"
    Path("mine.py").write_text(source)
    encoder = "network.encoders.obs={_target_:./mine.py:Linear,in_features:4,out_features:9}"
    cli("env=CartPole-v1", *QUICK, encoder, "network=lstm", "dir=run")
    assert weights("run")["actor.body.encoders.0.module.weight"].shape == (9, 4)
    Path("imported").unlink()
    for name in [name for name in sys.modules if name.startswith("_rltrain_env_")]:
        del sys.modules[name]
    with pytest.raises(BadInput, match="trust_code"):
        rltrain.load("run")
    cli("eval", "run/last.pt", expect=2)
    assert not Path("imported").exists()
    assert rltrain.load("run", trust_code=True).act(np.zeros(4)) in (0, 1)
    assert Path("imported").exists()


def test_dropout_is_off_and_the_run_says_so(cli):
    words = bodies("Residual")[0], "network.actor_body.dropout=0.5", "algo.lr=0", "log.every=1"
    assert "dropout is off" in cli("env=CartPole-v1", *QUICK, *words, "dir=run").err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["network.encoders.obs={_target_:torch.nn.Flatten,start_dim:0}"], "into float32[12]"),
        (["network.actor_body={_target_:torch.nn.Linear,in_features:5,out_features:2}"], "[3, 4]"),
        (["network.actor_body={_target_:torch.nn.LSTM,input_size:4,hidden_size:2}"], "a tuple"),
        (["network.encoders.ob._target_=torch.nn.Flatten"], "Did you mean obs"),
        (["network.actor_body._target_=torch.nn.Linear"], "in_features"),
        (["network._target_=torch.nn.Linear"], "network.actor_body._target_"),
        ([*bodies("Whole"), "network=gru"], "take input_size"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(cli, words, cause):
    assert cause in cli("env=CartPole-v1", *small(*words), *BRIEF, expect=2).err
