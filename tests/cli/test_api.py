import logging
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from torch.testing import assert_close

import rltrain
from rltrain.envs.finding import is_in_process_only, lending
from rltrain.errors import BadInput, RunFailure
from tests.helpers import QUICK, finish, info, rows, start, weights
from tests.toy_envs import Constant, Faulty
from tests.user_modules import Bonus

UNSCORED = *QUICK, "eval.episodes=0", "algo.epochs=1"


def final_return(run):
    return run.info["final_evaluation"]["return_mean"]


def test_importing_waits_for_no_library():
    code = "import sys, rltrain; print({'torch', 'hydra', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_call_equals_the_command_every_time(cli):
    cli("env=CartPole-v1", *QUICK, "dir=command")
    for run in (rltrain.train("env=CartPole-v1", *QUICK), rltrain.train(*QUICK, env="CartPole-v1")):
        assert run.status == "finished"
        assert (run.dir / "last.pt").read_bytes() == Path("command/last.pt").read_bytes()


def test_keywords_and_dicts_equal_words():
    words = "algo.lr={start:1e-3,end:0}", "network=gru", "network.hidden=[8,4]", "steps=64"
    expected = rltrain.train(*UNSCORED, "env=CartPole-v1", *words).dir
    schedule, hidden = {"start": np.float64(1e-3), "end": 0}, (8, np.int64(4))
    dotted = {"env": "CartPole-v1", "algo.lr": schedule, "network.hidden": hidden, "steps": 5}
    nested = {"algo": {"name": "ppo", "lr": schedule}, "network": {"hidden": hidden}}
    stored = yaml.safe_load((expected / "config.yaml").read_text(encoding="utf-8"))
    for run in (
        rltrain.train(*UNSCORED, dotted, network="gru", steps=6.4e1, dir=Path("it's, a=b")),
        rltrain.train(*UNSCORED, "network=gru", env={"id": "CartPole-v1"}, steps=64, **nested),
        rltrain.train(stored),
    ):
        assert (run.dir / "last.pt").read_bytes() == (expected / "last.pt").read_bytes()
    assert info("it's, a=b")["status"] == "finished"


def test_values_reach_the_env_as_they_were_given():
    def make(**kwargs):
        received.append(kwargs)
        return Constant(terminate_after=1)

    received, texts = [], ["007", "true", "a,b", "it's", "C:\\maps\\", "é [x]", "", "1,000"]
    kwargs = {"texts": texts, "name": "null", "inner": {"far": float("inf"), 3: None, "e": {}}}
    wrappers = [{"_target_": Bonus, "amount": 2}]
    run = rltrain.train(*QUICK, {"env": make}, env={"kwargs": kwargs, "wrappers": wrappers})
    assert received[0] == kwargs
    assert final_return(run) == 3


def test_a_callback_gets_a_copy_of_the_policy_of_its_step():
    def keep(metrics, policy):
        policy.save(f"{metrics['step']}.pt")
        policy.act(np.ones(4), deterministic=False)
        for parameter in policy.model.parameters():
            parameter.data.zero_()

    words = "env=CartPole-v1", *UNSCORED, "network=lstm"
    run = rltrain.train(*words, callback=keep)
    for steps in (64, 96):
        expected = weights(rltrain.train(*words, steps=steps).dir)
        assert_close(weights(".", steps), expected, rtol=0, atol=0)
    assert_close(weights(run.dir), expected, rtol=0, atol=0)
    assert rltrain.load("64.pt").origin["step"] == 64


def test_the_callers_process_stays_as_it_was():
    def wanderer():
        os.chdir(home.parent)
        return Constant(terminate_after=1)

    def state():
        root = logging.getLogger()
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return Path.cwd(), root.level, list(root.handlers), handlers, random.getstate()

    home = Path.cwd()
    Path("app.yaml").write_text("theirs: 1")
    GlobalHydra.instance().clear()
    with hydra.initialize_config_dir(str(home), version_base="1.3"):
        before, stored = state(), ConfigStore.instance().list("")
        run = rltrain.train(*QUICK, "dir=run", env=wanderer)
        assert (state(), ConfigStore.instance().list("")) == (before, stored)
        assert hydra.compose("app") == {"theirs": 1}
    assert (run.dir, info("run")["status"]) == (home / "run", "finished")


def test_threads_train_side_by_side_on_their_own_closures():
    def train(reward):
        return rltrain.train(*QUICK, env=lambda: Constant(reward, terminate_after=1))

    with ThreadPoolExecutor(2) as threads:
        assert list(map(final_return, threads.map(train, [2.0, 5.0]))) == [2, 5]


def test_a_callback_stops_the_run_and_the_same_callable_resumes_it(cli):
    def make(reward):
        return Constant(reward, terminate_after=1)

    def callback(metrics):
        steps.append(metrics["step"])
        return metrics["step"] != 32

    words, steps = (*QUICK, "dir=run", "resume=auto", "env.kwargs.reward=3"), []
    assert rltrain.train(*words, env=make, callback=callback).status == "stopped"
    for command in ("resume", "eval"):
        assert "cannot be imported by name" in cli(command, "run", expect=2).err
    assert final_return(rltrain.train(*words, env=make, callback=callback)) == 3
    assert steps == [32, 64, 96]


@pytest.mark.slow
def test_an_importable_env_resumes_from_the_shell(monkeypatch):
    Path("code").mkdir()
    Path("code/my_maze.py").write_text(
        "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n"
    )
    monkeypatch.syspath_prepend("code")
    import my_maze

    rltrain.train(*QUICK, "dir=run", env=my_maze.make)
    assert finish(start("resume", "run", "steps=128")).status == 0
    assert rows("run/metrics.csv")[-1]["step"] == "128"


def test_only_a_callable_without_a_name_is_tied_to_the_process():
    for make, tied in [(Constant, False), (lambda: Constant(), True), (Constant().observe, True)]:
        with lending(make) as env_id:
            assert is_in_process_only(env_id) == tied


def test_ctrl_c_saves_and_then_reaches_the_caller():
    with pytest.raises(KeyboardInterrupt):
        rltrain.train(
            "env=CartPole-v1",
            *QUICK,
            "dir=run",
            callback=lambda _: signal.raise_signal(signal.SIGINT),
        )
    assert (info("run")["status"], info("run")["step"]) == ("stopped", 32)


def test_time_limit_counts_from_the_call(monkeypatch):
    monkeypatch.setattr("psutil.Process.create_time", lambda self: 1.0)
    assert rltrain.train("env=CartPole-v1", *UNSCORED, "time_limit=1h").status == "finished"


def test_the_envs_error_is_the_cause_of_the_failure():
    with pytest.raises(RunFailure) as failure:
        rltrain.train(*QUICK, env=lambda: Faulty("step"))
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        ([], {}, "Choose an env"),
        (["algo.gama=1"], {"env": Constant}, "Did you mean algo.gamma"),
        ([["algo=ppo"]], {}, "one by one"),
        ([], {"env": Constant()}, "class or function"),
        (["env=CartPole-v1"], {"env": Constant}, "given twice"),
        (["-m", "seed=1,2"], {"env": Constant}, "trains one run"),
        (["hydra.job.chdir=true"], {"env": Constant}, "no effect"),
        ([], {"env": Constant, "callback": 1}, "should be a function"),
        ([], {"env": Constant, "callback": lambda metrics, model: 1}, "metrics, policy"),
        ([], {"env": Constant, "learning_rate": 1e-3}, "Use algo.lr"),
        ([], {"env": Constant, "step": 5}, "Did you mean steps"),
        ([{"env.kwargs.reward": object()}], {"env": Constant}, "env=lambda"),
        ([{"env.kwargs.reward": {"1": 2}}], {"env": Constant}, "Put it in a YAML file"),
        ([{"env.wrappers": [lambda env: env]}], {"env": Constant}, "top of a module"),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(words, options, message):
    with pytest.raises(BadInput, match=message):
        rltrain.train(*words, **options)
    assert list(Path().iterdir()) == []
