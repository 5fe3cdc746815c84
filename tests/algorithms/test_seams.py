"""Samplers, sources of batches and critic heads plug into the unchanged algorithms."""

from dataclasses import replace
from typing import ClassVar

import pytest
import torch
from torch.testing import assert_close

from rltrain.algorithms import DQN, SAC, TD3, Batches
from rltrain.compile.recording import record
from rltrain.data import Batch, Column, Uniform
from rltrain.errors import BadInput, RunFailure
from rltrain.networks import ActorQ, CriticHead, GreedyHead, Model
from tests.algorithms.rounds import algorithm_like
from tests.helpers import small, toy, train_rounds
from tests.training.test_exact_resume import SHORT, assert_exact, resumed_and_unbroken

HERE = f"algo.sampler._target_={__file__}"
BANDITS = {
    DQN: ["algo=dqn", toy("Lean"), "env.kwargs.discrete=true"],
    SAC: ["algo=sac", toy("Lean")],
    TD3: ["algo=td3", toy("Lean")],
}


class Coin:
    """Fixed data: one step that pays 0 or 2 at even odds. A win has the weight `win_weight`."""

    def __init__(self, draws, model, win_weight=None):
        self.flips, self.win_weight = draws.integers(64), win_weight
        shape, dtype = model.actor.head.layout
        self.obs, self.action = {"obs": torch.ones(64, 1)}, torch.zeros(64, *shape, dtype=dtype)

    def sample(self):
        wins = (self.flips % 2).float()
        weight = self.win_weight and 1 + (self.win_weight - 1) * wins
        return Batch(self.obs, self.action, 2 * wins, 0 * wins, self.obs, weight)


def learn_from_a_coin(build, kind, words, win_weight=None):
    def source(options, setup, model):
        return Batches(options, setup, model, lambda draws: Coin(draws, model, win_weight))

    words = [*words, "algo.batch_size=64", "algo.lr={start:0.03,end:0}"]
    algorithm, setup = algorithm_like(build(*words).trainer, words, kind, source=source)
    for done in range(10):
        algorithm.run_updates(algorithm.experience.take(12), done / 10)
    for program in setup.compiler.programs:
        record(program.function)
    return algorithm


@pytest.mark.parametrize(("win_weight", "mean"), [(None, 1.0), (4, 1.6)])
@pytest.mark.parametrize("kind", BANDITS, ids=lambda kind: kind.__name__)
def test_a_learner_fits_weighted_batches_from_a_source_without_envs(build, kind, win_weight, mean):
    words = [*BANDITS[kind], *["algo.loss=squared"] * (kind is DQN)]
    algorithm = learn_from_a_coin(build, kind, words, win_weight)
    assert outputs_of(algorithm.model).mean().item() == pytest.approx(mean, abs=0.1)
    assert algorithm.experience.steps == 120


def outputs_of(model):
    obs = {"obs": torch.ones(1, 1)}
    if isinstance(model, ActorQ):
        return model.critic(obs, torch.zeros(1, 1))[0, 0]
    return model.actor.distribution(obs).outputs[0, 0]


class Quartiles(CriticHead):
    """The lower and the upper quartile of the return."""

    size = 2

    def values(self, outputs):
        return outputs.mean(-1)

    def target(self, outputs, weights, reward, discount):
        return reward[:, None] + discount[:, None] * outputs

    def loss(self, outputs, target, error):
        misses = target[..., None] - outputs[..., None, :]
        levels = torch.linspace(0.25, 0.75, 2)
        return (misses * (levels - (misses < 0).float())).mean((-1, -2))


class QuartileCritics(ActorQ):
    def __init__(self, architecture):
        super().__init__(architecture, Quartiles())


class QuartileValues(Model):
    def __init__(self, architecture):
        super().__init__(architecture)
        settings = architecture.actions, architecture.network, architecture.head
        self.actor.head = GreedyHead(self.actor.body.size, *settings, Quartiles())


@pytest.mark.parametrize(("kind", "model"), [(SAC, QuartileCritics), (DQN, QuartileValues)])
def test_one_critic_head_serves_continuous_and_discrete_actions(build, kind, model):
    variant = type("Variant", (kind,), {"model_type": model})
    outputs = outputs_of(learn_from_a_coin(build, variant, BANDITS[kind]).model)
    assert outputs.tolist() == pytest.approx([0, 2], abs=0.15)


class Remembering(Uniform):
    """Weighs each step by its latest error. It has every optional member of a sampler."""

    columns: ClassVar = {"twice": Column(([], torch.float32), lambda r: 2 * r.reward, summed=True)}

    def __init__(self, setup, first_error):
        super().__init__(setup)
        self.slots, self.progress = setup.replay.slots, []
        self.errors = torch.full([self.slots, setup.replay.envs], first_error)

    def sample(self):
        batch = super().sample()
        return replace(
            batch, weight=self.errors[batch.places.position % self.slots, batch.places.env]
        )

    def report(self, batch, errors):
        self.errors[batch.places.position % self.slots, batch.places.env] = errors

    def stored(self, rollout, progress):
        self.progress.append(progress)

    def state_dict(self):
        return {"errors": self.errors}

    def load_state_dict(self, state):
        self.errors.copy_(state["errors"])


REMEMBERING = f"{HERE}:Remembering", "algo.sampler.first_error=1.0"


@pytest.mark.parametrize("where", [[], ["device.training=cpu:0", "algo.buffer_on=host"]])
def test_a_sampler_hears_of_each_round_and_each_rows_error_and_gets_its_column(build, where):
    words = "algo=dqn", toy("Lean"), "env.kwargs.discrete=true", "algo.loss=squared", "algo.lr=0"
    built = build(*words, *REMEMBERING, *where, "steps=80", "algo.updates_per_step=4")
    dqn, experience = built.trainer.algorithm, built.trainer.algorithm.experience
    dqn.model.actor.head.logits.weight.data.zero_()
    dqn.model.actor.head.logits.bias.data.fill_(3.0)
    train_rounds(built.trainer, 3)
    batch = experience.sampler.sample()
    assert_close(batch.weight, (3 - batch.reward).square())
    assert_close(experience.batch().columns["twice"], 2 * experience.batch().reward)
    assert experience.sampler.progress == [0, 0.1, 0.2]
    record(built.compiler.programs[0].function)


def test_a_samplers_state_and_columns_resume_exactly(cli):
    resumed_and_unbroken(cli, "algo=td3", "env=Pendulum-v1", SHORT, *REMEMBERING)
    assert_exact()
    assert "cannot change" in cli("resume", "resumed", f"{HERE}:Uniform", expect=2).err


def test_a_sampler_that_needs_errors_is_not_silently_left_without_them(build):
    words = [*BANDITS[DQN], *REMEMBERING]
    trainer = build(*words).trainer
    silent, _ = algorithm_like(trainer, words, type("Silent", (DQN,), {"learn": lambda self: None}))
    silent.update(trainer.collector.collect(), 0.0)
    with pytest.raises(RunFailure, match="Remembering needs the critics' errors"):
        silent.update(trainer.collector.collect(), 0.0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{HERE}:Nothing"], "no class or function named Nothing"),
        ([f"{HERE}:Remembering"], "first_error"),
        (["algo.sampler._target_=pprint.pformat"], "method sample()"),
        (["algo.sampler=uniform"], "should have a _target_"),
    ],
)
def test_a_wrong_sampler_is_refused_before_training(cli, words, message):
    assert message in cli(*small(*BANDITS[DQN], *words), expect=2).err


def test_a_model_that_could_not_be_saved_is_refused_before_training(build):
    class Local(Model):
        pass

    trainer = build(*BANDITS[DQN]).trainer
    with pytest.raises(BadInput, match="top level of a module"):
        algorithm_like(trainer, BANDITS[DQN], type("Variant", (DQN,), {"model_type": Local}))
