"""Run by each of two ranks, which trains on its share of the envs of one fixed set of rounds."""

import sys
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path

import torch

from rltrain.compile.recording import record
from rltrain.networks.normalizers import RunningMoments
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.runtime import ranks
from rltrain.training.build import build
from tests.compile.native_helpers import playback
from tests.helpers import compose, mixed, small

# One minibatch for each epoch, so that the ranks' minibatches add up to the single process's.
WORDS = small(
    *(*mixed("vector", "box"), "network=lstm", "network.memory_size=4", "algo.cost_limit=1"),
    *("algo.batch_size=64", "algo.epochs=6", "algo.lr=0.01", "algo.target_kl=0.003"),
    "eval.episodes=0",
)


def share_of(rollout):
    own = slice(2 * ranks.number(), 2 * ranks.number() + 2)
    values = {field.name: getattr(rollout, field.name) for field in fields(rollout)}
    others = "obs", "next_obs", "carry", "episodes", "totals"
    shares = {k: v[:, own] for k, v in values.items() if k not in others and v is not None}
    shares |= {
        k: {key: rows[:, own] for key, rows in values[k].items()} for k in ("obs", "next_obs")
    }
    return replace(rollout, **shares, carry=rollout.carry[own])


def main(folder):
    with ranks.joined(), ExitStack() as cleanup:
        built = build(compose(*WORDS), RunFolder(folder), Terminal(quiet=True), cleanup, {})
        ppo, program = built.trainer.algorithm, built.compiler.programs[0]
        program.code = playback(record(program.function))  # as the compiled path cuts the update
        history = []
        for rollout in torch.load(folder / "rounds.pt", weights_only=False):
            ppo.update(share_of(rollout), 0.0)
            history.append({key: value.clone() for key, value in ppo.model.state_dict().items()})

        moments = RunningMoments([])
        moments.update(
            torch.tensor([0.0, 0, 0, 0, 10, 10, 10, 10]).tensor_split([5])[ranks.number()]
        )
        results = history, ppo.actor_optimizer.steps, moments.variance
        torch.save(results, folder / f"rank{ranks.number()}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
