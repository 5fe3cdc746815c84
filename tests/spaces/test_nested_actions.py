from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions
from torch.testing import assert_close

import rltrain
from rltrain.errors import BadInput
from rltrain.spaces.actions import describe_actions
from tests.helpers import BRIEF, HISTORY, info, small
from tests.spaces.nested_envs import Valves, Workshop
from tests.training.test_exact_resume import assert_exact, resumed_and_unbroken

ENVS = Path(__file__).with_name("nested_envs.py")
WORKSHOP, VALVES = f"env={ENVS}:Workshop", f"env={ENVS}:Valves"
LEARNING = "algo.lr=0.01", "eval.every=0", "eval.final_episodes=10", "dir=run"


def test_log_probability_and_entropy_are_the_sums_of_the_parts(build):
    head = build(WORKSHOP).trainer.algorithm.model.actor.head
    torch.manual_seed(0)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    features, mask = torch.randn(6, 16), torch.ones(6, 7, dtype=torch.bool)
    mask[:, 2] = mask[0, 3] = False
    noise = torch.from_numpy(head.draw_noise(np.random.default_rng(0), [6]))
    ours = head(features, mask)
    sample = ours.sample(noise)

    tool, (reach, switches) = head.parts[0], head.parts[1].parts
    logits = torch.cat([tool.logits(features), switches.logits(features)], 1)
    logits = logits.masked_fill(~mask, -torch.inf).split([3, 2, 2], 1)
    first, *others = (distributions.Categorical(logits=own) for own in logits)
    parts = [first, distributions.Normal(reach.mean(features)[:, 0], reach.log_std.exp()), *others]
    assert_close(
        ours.log_prob(sample), sum(p.log_prob(x) for p, x in zip(parts, sample.T, strict=True))
    )
    assert_close(ours.entropy(noise), sum(part.entropy() for part in parts))


@pytest.mark.parametrize(
    ("mask", "tool"), [("info", 2), pytest.param("none", 3, marks=pytest.mark.slow)]
)
def test_ppo_learns_each_parts_target_within_the_mask(cli, mask, tool):
    tuned = "steps=4000", "algo.gamma=0", "algo.initial_log_std=-1.2", "algo.lr={start:0.01,end:0}"
    cli(*small(WORKSHOP), f"env.kwargs.mask={mask}", *LEARNING, *tuned)
    given = {"action_mask": {"tool": [1, 1, 0]}} if mask == "info" else {}
    action = rltrain.load("run").act(np.float32([1]), **given)
    assert action in Workshop().action_space
    assert (action["tool"], action["arm"][1].tolist()) == (tool, [1, 0])
    assert action["arm"][0] == pytest.approx([3], abs=0.4)


def test_boxes_alone_serve_an_off_policy_algorithm(cli):
    cli(*small("algo=td3", VALVES), "steps=2000", "algo.warmup_steps=400", *LEARNING)
    assert info("run")["final_evaluation"]["return_mean"] > -0.8  # at random it is -3.8
    policy, obs = rltrain.load("run"), np.zeros(1, np.float32)
    assert policy.act(obs) in Valves.action_space
    assert policy.value(obs) > policy.value(obs, (np.float32([[-1], [1]]), {"turns": 0})) + 1
    cli("export", "run", "format=pt2", "out=valves.pt2")
    flows, turns = torch.export.load("valves.pt2").module()(torch.zeros(1, 1))
    assert (flows.shape, turns.tolist()) == ((1, 2, 1), [3])


@pytest.mark.parametrize(
    "words",
    [["network=gru", *HISTORY, "algo.squash=true", "device.compile=true"], ["env.workers=1"]],
)
def test_a_run_resumes_exactly(cli, words):
    resumed_and_unbroken(cli, WORKSHOP, "env.kwargs.mask=observation", *words)
    assert_exact()


def test_a_vector_env_gets_nested_batches_and_the_policy_exports(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli(*small(f"env={ENVS}:workshops"), *BRIEF, "network=gru", "dir=run")
    cli("export", "run", "out=policy.onnx")
    names = [port.name for port in onnxruntime.InferenceSession("policy.onnx").get_outputs()]
    assert names == ["action.tool", "action.arm.0", "action.arm.1", "next_memory"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo=sac"], "algo=ppo"),
        (["algo=dqn"], "algo=ppo"),
        (["env.kwargs.mask=short"], "'tool' has 1 entries"),
        (["env.kwargs.mask=typo"], "'tol'"),
    ],
)
def test_what_cannot_work_is_refused(cli, words, cause):
    assert cause in cli(*small(WORKSHOP, *words), expect=2).err


@pytest.mark.parametrize("part", [spaces.Text(4), spaces.Dict()])
def test_an_unsupported_part_is_named(part):
    with pytest.raises(BadInput, match=type(part).__name__):
        describe_actions(spaces.Tuple((spaces.Discrete(2), part)))
