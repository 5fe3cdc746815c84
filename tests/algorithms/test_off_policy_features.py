"""What each off-policy feature learns on an env with a known answer, beside a control."""

import numpy as np
import pytest
import torch
from scipy import signal, special

import rltrain
from rltrain.algorithms.parts.exploration import PinkSampling
from rltrain.data import Batch
from rltrain.networks.value_head import ValueHead
from rltrain.runtime.seeds import Seeds
from tests.helpers import column, feature, info, replay_env, small, toy

RUN = (
    *("algo.lr={start:0.01,end:0}", "algo.updates_per_step=1", "env.num_envs=8"),
    *(
        "algo.batch_size=64",
        "eval.every=0",
        "eval.final_episodes=40",
        "device.compile=true",
        "env.workers=0",
    ),
)
SLOW = pytest.mark.slow
ONE = np.ones(1, np.float32)
COIN = replay_env("Bandit"), "env.kwargs.chance=0.5"


def train(cli, *words, folder="run"):
    cli(*small(words[0]), *RUN, *words[1:], f"dir={folder}")
    return info(folder)["final_evaluation"]


def first_distribution(folder="run"):
    with torch.no_grad():
        return rltrain.load(folder).model.actor.distribution({"obs": torch.ones(1, 1)})


def test_quantiles_split_at_the_median(cli):
    train(cli, "algo=dqn", *COIN, "algo.head.quantiles=4", "steps=4000")
    quantiles = first_distribution().outputs[0, 0]
    assert quantiles.tolist() == pytest.approx([0, 0, 10, 10], abs=1.0)
    assert rltrain.load("run").value(ONE) == pytest.approx(5, abs=0.3)


def test_tqc_bootstraps_at_a_time_limit(cli):
    words = toy("Effort"), "env.max_episode_steps=8", "algo.gamma=0.6", "algo.tau=1", "steps=800"
    words += "algo.lr={start:0.03,end:0}", "device.compile=false", "eval.episodes=0"
    no_entropy = "algo.temperature=0", "algo.learn_temperature=false"
    cli(*small("algo=tqc"), *RUN, *words, *no_entropy, "algo.critic.quantiles=5", "dir=run")
    assert rltrain.load("run").value(ONE) == pytest.approx(2.5, rel=0.03)


@pytest.mark.parametrize(("correction", "unbiased"), [(1, True), (0, False)])
def test_priorities_bias_a_rare_prize_unless_they_are_corrected(cli, correction, unbiased):
    words = replay_env("Bandit"), "env.kwargs.chance=0.1", "algo.loss=squared", "steps=4000"
    priorities = "algo.priorities.exponent=0.5", f"algo.priorities.correction={correction}"
    train(cli, "algo=dqn", *words, "algo.prioritized=true", *priorities)
    mean, value = np.mean(column("run/episodes.csv", "return")), rltrain.load("run").value(ONE)
    assert value == pytest.approx(mean, abs=0.2) if unbiased else value > 2 * mean


@SLOW
def test_rainbow_explores_by_its_noise_alone(cli):
    words = toy("Signpost"), "algo.warmup_steps=0", "algo.head.atoms=11", "steps=3000"
    assert train(cli, "algo=rainbow", *words)["return_mean"] == 1


def test_a_noisy_duelling_head_equals_its_weights_written_out(build):
    words = "algo=rainbow", toy("Signpost"), "algo.head.atoms=5"
    head = build(*words).trainer.algorithm.model.actor.head
    assert isinstance(head, ValueHead)
    features, noise = torch.randn(6, 16), torch.randn(1, 16 + 20)
    of_inputs, of_outputs = (noise[0].sign() * noise[0].abs().sqrt()).split([16, 20])
    weight = head.logits.weight + head.spread.weight * torch.outer(of_outputs, of_inputs)
    bias = head.logits.bias + head.spread.bias * of_outputs
    advantages, state = (features @ weight.T + bias).view(6, 4, 5).split([3, 1], 1)
    expected = state + advantages - advantages.mean(1, keepdim=True)
    torch.testing.assert_close(head(features).perturbed(noise).outputs, expected)
    assert torch.equal(head(features).sample(torch.zeros(6, 39)), head(features).values.argmax(1))


@pytest.mark.parametrize(("size", "steps"), [(8, 8000), pytest.param(12, 60_000, marks=SLOW)])
def test_bits_are_flipped_only_with_hindsight(cli, size, steps):
    words = replay_env("Bits"), f"env.kwargs.size={size}", f"steps={steps}", "algo.gamma=0.9"
    words += "network.hidden=[128]", "algo.target_every=160", "algo.buffer_size=20000"
    assert train(cli, "algo=dqn", *words, "algo.hindsight=true")["success_rate"] >= 0.9
    assert train(cli, "algo=dqn", *words, folder="control")["success_rate"] < 0.4


def test_a_goal_env_is_pointed_to_hindsight_and_its_rewards_are_checked(cli, build):
    bits = replay_env("Bits"), "env.kwargs.size=3", "eval.episodes=0", "steps=8"
    assert "algo.hindsight=true" in build(*bits).banner_rows["goals"]
    said = cli(*small("algo=dqn", *bits), "algo.hindsight=true", "env.kwargs.fee=1").err
    assert "disagree on a reward" in said
    said = cli(*small("algo=dqn", *bits), "algo.hindsight=true").err
    assert "terminations are recomputed" in said
    assert "disagree" not in said


def test_discrete_sac_ends_at_the_softmax_of_the_allowed_values(cli):
    words = replay_env("Bandit"), "env.kwargs.prizes=[0,9,1,2]", "env.kwargs.closed=[1]"
    train(
        cli, "algo=sac", *words, "algo.temperature=2", "algo.learn_temperature=false", "steps=3000"
    )
    probabilities = first_distribution().log_probs[0, [0, 2, 3]].softmax(0)
    assert probabilities.tolist() == pytest.approx(special.softmax([0, 0.5, 1]), abs=0.01)
    assert rltrain.load("run").value(ONE, 3) == pytest.approx(2, abs=0.02)


def test_discrete_sac_aims_at_a_share_of_the_entropy_that_the_mask_allows(cli):
    words = replay_env("Bandit"), "env.kwargs.prizes=[0,9,9,1]", "env.kwargs.closed=[1,2]"
    train(cli, "algo=sac", *words, "algo.entropy_share=0.8", "steps=5000", "log.every=500")
    assert column("run/metrics.csv", "train/entropy")[-1] == pytest.approx(
        0.8 * np.log(2), abs=0.02
    )


@pytest.mark.parametrize("head", [[], ["algo.critic.atoms=21"], ["algo.critic.quantiles=3"]])
def test_a_discrete_target_is_the_mean_over_the_policy(build, head):
    words = "algo=sac", replay_env("Bandit"), "env.kwargs.prizes=[0,1,2]", "algo.batch_size=4000"
    sac = build(*words, *head).trainer.algorithm
    sac.experience.draws.redraw()
    batch = Batch({}, None, torch.ones(4000), torch.full([4000], 0.5), {"obs": torch.ones(4000, 1)})
    critic, probabilities = sac.critics.target.module, torch.tensor([0.1, 0.2, 0.7])
    critic.head.bias.normal_(generator=torch.Generator().manual_seed(0))
    values = critic.values(critic(batch.next_obs))[:, 0].amin(0)
    target = sac.critics.targets(batch, probabilities.expand(4000, 3), 0.4)[0]
    if "atoms" in str(head):
        target = target @ critic.critic_head.atoms
    elif head:
        target = torch.mul(*target.chunk(2, -1)).sum(-1)
    expected = 1 + 0.5 * (probabilities @ values + 0.4).item()
    assert target.mean().item() == pytest.approx(
        expected, abs=0.02 if "quantiles" in str(head) else 1e-4
    )


@pytest.mark.parametrize(
    ("words", "learns"),
    [
        (["algo=dqn", "network=lstm", "algo.target_every=64"], True),
        pytest.param(
            ["algo=sac", "network=gru", "env.kwargs.continuous=true", "algo.temperature=0.1"],
            True,
            marks=SLOW,
        ),
        (["algo=dqn"], False),
    ],
)
def test_a_cue_is_recalled_only_with_memory(cli, words, learns):
    memory = ["network.memory_size=8", "algo.context_length=4", "algo.burn_in=3"] * learns
    score = train(cli, *words, feature("Cue"), *memory, "steps=4000")["return_mean"]
    assert score == 1 if learns else score < 0.75
    if learns:
        policy = rltrain.load("run")
        for obs in ([-1, 0], [0, 0], [0, 0]):
            policy.act(np.float32(obs))
        left, right = ([-0.9], [0.9]) if "algo=sac" in words else (0, 1)
        asked = np.float32([0, 1])
        assert policy.value(asked, left) > policy.value(asked, right) + 0.5


@pytest.mark.parametrize(
    ("words", "cost"),
    [
        (["algo=td3", replay_env("Throttle"), "algo.cost_limit=5"], (2.6, 3.4)),
        pytest.param(
            ["algo=sac", feature("Toll"), "algo.cost_limit=5", "algo.entropy_share=0.7"],
            (2, 4),
            marks=SLOW,
        ),
        (["algo=td3", replay_env("Throttle"), "steps=2000"], (8, 10)),
    ],
)
def test_the_cost_settles_a_margin_under_the_limit(cli, words, cost):
    """The default margin aims at 3 for a limit of 5."""
    train(
        cli, words[0], "algo.tau=0.1", "algo.lr=0.003", "env.num_envs=2", "steps=5000", *words[1:]
    )
    assert cost[0] < np.mean(column("run/episodes.csv", "cost")[-100:]) <= cost[1]


def test_pink_noise_is_standard_normal_with_a_power_of_one_over_f(build):
    sac = build("algo=sac", toy("Effort"), "algo.pink_noise=true").trainer.algorithm
    assert isinstance(sac.exploration, PinkSampling)
    pink, going = PinkSampling(sac.model.actor.head, 100, Seeds(0)), np.zeros(100, bool)
    series = np.stack([pink.noise(going, 0.0)[:, 0] for _ in range(1024)], 1)
    assert series.std() == pytest.approx(1, abs=0.05)
    frequencies, power = signal.welch(series, nperseg=512)
    slope = np.polyfit(np.log(frequencies[2:64]), np.log(power.mean(0)[2:64]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.1)
    assert np.corrcoef(series[:, -2], series[:, -1])[0, 1] > 0.6
    assert abs(np.corrcoef(series[:, -1], pink.noise(~going, 0.0)[:, 0])[0, 1]) < 0.3


@SLOW
@pytest.mark.parametrize("pink", [True, False])
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_only_pink_noise_finds_the_far_end_of_a_corridor(cli, algo, pink):
    words = f"algo={algo}", replay_env("Corridor"), f"algo.pink_noise={pink}", "steps=16_000"
    if algo == "sac":  # the entropy of 40 steps must not be worth more than the prize
        words += "algo.temperature=0.003", "algo.learn_temperature=false", "algo.tau=0.1"
    cli(*small(*words), "env.num_envs=8", "algo.lr=0.003", "eval.every=0", "dir=run")
    assert info("run")["final_evaluation"]["return_mean"] == pink
