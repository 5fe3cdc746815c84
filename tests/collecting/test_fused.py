"""A torch env's whole round as one compiled call. The oracle is the same env, step by step."""

import re

import pytest
from torch.testing import assert_close

import rltrain
from rltrain.cli.commands import check
from rltrain.errors import RunFailure
from rltrain.reports import env_check
from tests.helpers import BRIEF, ROOT, info, rows, small, weights


def tensor_env(name):
    return f"env={ROOT / 'tests' / 'tensor_envs.py'}:{name}"


BOARD = tensor_env("Board"), "env.log_keys=[effort.moves:sum]"
PENDULUM = "env=TorchPendulum", "env.kwargs.episode_steps=7"
CASES = {
    "cartpole": ["env=TorchCartPole", "network.shared=true"],
    "a dict, masks, costs and memory": [*BOARD, "network=lstm", "algo.cost_limit=1"],
    "a warm-up": ["algo=dqn", *BOARD, "algo.rollout_steps=4", "algo.warmup_steps=10"],
    "noise that follows episodes": [
        "algo=td3",
        *PENDULUM,
        "algo.noise.kind=ou",
        "algo.rollout_steps=1",
    ],
    "one buffer for all draws": [tensor_env("ReusesItsDraws")],
    "squashing": [*PENDULUM, "algo.squash=true"],
}


def compile_rounds(built):
    built.compiler.programs[:] = [p for p in built.compiler.programs if "play_steps" in p.name]
    built.compiler.compile()
    assert built.compiler.checks == {"FusedCollector.play_steps": "passed"}
    return built.trainer.collector


@pytest.mark.parametrize("name", CASES)
def test_a_recorded_round_is_the_round_of_single_steps(build, name):
    stepped = build(*CASES[name]).trainer.collector
    recorded, ended = compile_rounds(build(*CASES[name])), []
    while len(ended) < 8:
        expected, actual = stepped.collect(), recorded.collect()
        assert_close(vars(actual), vars(expected), rtol=1e-4, atol=1e-4)
        ended += expected.episodes
    assert recorded.seconds["acting"] == 0 < stepped.seconds["acting"]
    if BOARD[0] in CASES[name]:
        assert {"success", "cost", "effort.moves:sum"} <= ended[0].keys()


def test_a_run_resumes_exactly(cli):
    words = *small(*BOARD, "network=gru"), *BRIEF, "device.compile=true"
    cli(*words, "dir=unbroken")
    assert rltrain.train(*words, "dir=run", callback=lambda _: False).info["step"] == 32
    assert "not exactly" not in cli("resume", "run").err
    assert "FusedCollector.play_steps" in info("run")["resolved"]["native_checks"]
    assert_close(weights("run"), weights("unbroken"), rtol=0, atol=0)
    assert rows("run/episodes.csv") == rows("unbroken/episodes.csv")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([tensor_env("OverridesStep")], "step() does more than tensor_step"),
        ([tensor_env("RebindsInStep")], "replaces the tensor RebindsInStep.age"),
        ([tensor_env("RebindsInReset")], "reset() or load_state_dict() replaces a tensor"),
        ([tensor_env("CountsInPython")], "changes CountsInPython.count"),
        ([tensor_env("ReadsBack")], "reads a tensor back to Python"),
        ([tensor_env("ListInInfo")], "its level is not a tensor"),
        ([*PENDULUM, "env.frame_stack=2"], "stacked frames"),
        ([*PENDULUM, "algo.pink_noise=true"], "has to know when an episode starts"),
        ([*BOARD, "env.schedule={stuck_at: {start: 8, end: 9}}"], "env.schedule"),
    ],
)
def test_what_cannot_be_recorded_is_stepped_from_python(build, capsys, words, cause):
    built = build(*words)
    assert cause in " ".join(capsys.readouterr().err.split())
    assert not any("play_steps" in program.name for program in built.compiler.programs)
    assert built.trainer.collector.collect().episodes


BREAKING_THE_RULES = {
    "DrawReadsState": "draw() reads a tensor that steps change",
    "DrawChangesATensor": "draw() changes a tensor that steps read",
    "DrawRebinds": "replaces the tensor DrawRebinds.bonus",
    "LevelInStep": "changes LevelInStep.level",
    "RareLevel": "changes RareLevel.level",
    "RareGust": "draw() changes a tensor that steps read",
    "RareBonusInStep": "step() does more than tensor_step",
    "ReadsThroughNumPy": "NumPy view of what steps change",
    "ClipsInStep": "step() does more than tensor_step",
}


@pytest.mark.parametrize("name", [*BREAKING_THE_RULES, "DrawsWithNumPy", "InInferenceMode"])
def test_an_env_gives_the_rewards_of_its_own_step(build, capsys, name):
    rewards, reasons = [], []
    for compiles in (False, True):
        built = build(tensor_env(name))
        if compiles:
            built.compiler.programs[:] = [
                p for p in built.compiler.programs if "play_steps" in p.name
            ]
            built.compiler.compile(on_fallback=reasons.append)
        rewards.append([built.trainer.collector.collect().reward.clone() for _ in range(12)])
    assert_close(*rewards)
    said = " ".join([*reasons, *capsys.readouterr().err.split()])
    if name in BREAKING_THE_RULES:
        assert re.search(rf"{re.escape(BREAKING_THE_RULES[name])}.*tensor_envs.py:\d+", said)
    assert built.compiler.compiled_any() == (name not in BREAKING_THE_RULES)
    assert bool(reasons) == (name in ("RareLevel", "RareGust"))


@pytest.mark.parametrize("name", [*BREAKING_THE_RULES, "ReusesItsDraws"])
def test_check_finds_an_env_that_breaks_the_rules(cli, monkeypatch, name):
    monkeypatch.setattr(check, "_fitting_algorithms", lambda env, config_dir: [])
    monkeypatch.setattr(env_check, "_STEPS", 300)
    out = cli("check", tensor_env(name), expect=int(name in BREAKING_THE_RULES)).out
    assert BREAKING_THE_RULES.get(name, "Found no fault") in " ".join(out.split())


def test_a_mask_that_allows_nothing_ends_the_run(build):
    words = tensor_env("Board"), "env.kwargs.stuck_at=2", "env.replay_actions=false"
    with pytest.raises(RunFailure, match="mask allows no action"):
        compile_rounds(build(*words)).collect()
