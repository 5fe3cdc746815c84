"""Prioritised replay (Schaul et al., 2016): steps with a large loss are replayed more often."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.compiler import Compiler
from rltrain.config.options import Options, Share
from rltrain.data.batch import Batch, Places
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import SamplerSetup
from rltrain.errors import BadInput
from rltrain.maths.schedules import Scheduled, value_at
from rltrain.runtime.draws import as_uniform
from rltrain.runtime.memory import untouched_zeros
from rltrain.runtime.tensor_groups import Hyperparameters
from rltrain.runtime.transfer import savable_part

BYTES_PER_SLOT = 4.3  # a leaf, and its share of the sums
_LEAST_LOSS = 1e-6  # so that every step can be drawn again
_BRANCHES = 16  # a node's children fill one cache line, and a million items take five levels


class PriorityOptions(Options):
    """The `algo.priorities` section."""

    exponent: Share
    correction: Scheduled


class Prioritized:
    """A sampler that draws each step in proportion to `loss^exponent`, at its latest update.

    A new step gets the largest priority so far. A row's weight is `priority^-correction`.
    """

    def __init__(
        self, setup: SamplerSetup, options: PriorityOptions, rollout_steps: int, compiler: Compiler
    ) -> None:
        if max(value_at(options.correction, progress) for progress in (0, 1)) > 1:
            raise BadInput("algo.priorities.correction should be at most 1, which is a full one.")
        replay, device = setup.replay, setup.gamma.device
        self._setup, self._replay, self._rollout_steps = setup, replay, rollout_steps
        self._tree = SumTree(replay.slots * replay.envs, device)
        self._draws = setup.draws.integers(self._tree.depth, setup.batch_size)
        self._settings = Hyperparameters(
            device, exponent=options.exponent, correction=options.correction
        )
        self._largest = torch.ones((), device=device)
        self._indexed = torch.zeros_like(replay.newest)  # each ring's first step not in the tree
        self._run_index = compiler.add(self.index_new_steps)

    def sample(self) -> Batch:
        """Independent steps, each with its n-step return and its weight."""
        setup, replay = self._setup, self._replay
        leaves = self._tree.draw(as_uniform(self._draws))
        places = self._held_at(Places(leaves % replay.envs, leaves // replay.envs))
        logs = self._tree.read(leaves).clamp(min=1e-30).log()
        weight = (self._settings["correction"] * (logs.amin() - logs)).exp()
        return replace(replay.transitions(places, setup.gamma, setup.n_step), weight=weight)

    def report(self, batch: Batch, errors: Tensor) -> None:
        """Give the batch's steps their new priorities."""
        assert batch.places is not None
        leaves = self._leaves(batch.places)
        priorities = (self._settings["exponent"] * (errors + _LEAST_LOSS).log()).exp()
        counts = self._replay.has_step(batch.places) & priorities.isfinite()
        priorities = torch.where(counts, priorities, self._tree.read(leaves))
        self._tree.write(leaves, priorities)
        self._largest.copy_(self._largest.maximum(priorities.amax()))

    def stored(self, rollout: Rollout, progress: float) -> None:
        """Bring the tree up to date with the replay."""
        self._settings.advance(progress)
        for _ in range(math.ceil(len(rollout.reward) / self._rollout_steps)):
            self._run_index()

    def index_new_steps(self) -> None:
        """Enter one round's steps, and clear the slots that have lost theirs. Runs compiled."""
        replay, device = self._replay, self._indexed.device
        most = self._rollout_steps * (1 + replay.frames)  # if each step starts an episode
        ahead = torch.arange(most + replay.frames, device=device)[:, None]
        envs = torch.arange(replay.envs, device=device)
        places = self._held_at(Places(envs, self._indexed + ahead))
        leaves = self._leaves(places)
        is_new = places.position >= self._indexed
        priorities = torch.where(is_new, self._largest, self._tree.read(leaves))
        self._tree.write(leaves.flatten(), (priorities * replay.has_step(places)).flatten())
        self._indexed.copy_((self._indexed + most).minimum(replay.newest.clamp(min=0)))

    def state_dict(self) -> dict[str, Any]:
        """The priorities of the slots that are in use."""
        replay = self._replay
        used = min(int(replay.newest.max()) + 1, replay.slots) * replay.envs
        return {
            "tree": self._tree.used_part(used),
            "largest": self._largest,
            "indexed": self._indexed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tree.load(state["tree"])
        self._largest.copy_(state["largest"])
        self._indexed.copy_(state["indexed"])

    def _leaves(self, places: Places) -> Tensor:
        return places.position % self._replay.slots * self._replay.envs + places.env

    def _held_at(self, places: Places) -> Places:
        """The latest positions that were written to the same slots as `places`."""
        newest = self._replay.newest[places.env]
        return Places(places.env, newest - (newest - places.position) % self._replay.slots)


class SumTree:
    """Each node holds the sum of its children, and the leaves hold the items' weights.

    Sums are always added up anew, so rounding never builds up. `draw`, `read` and `write` can run
    compiled.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._levels: list[Tensor] = []  # from the leaves up, each `[nodes, children]`
        while size > 1 or not self._levels:
            size = math.ceil(size / _BRANCHES)
            self._levels.append(untouched_zeros([size, _BRANCHES], torch.float32, device))
        self.depth = len(self._levels)

    def draw(self, uniforms: Tensor) -> Tensor:
        """Items, each as likely as its weight, from numbers in [0, 1), `[depth, B]`.

        A number for each level keeps float32 exact enough for any size.
        """
        order = torch.arange(_BRANCHES, device=uniforms.device)
        node = torch.zeros_like(uniforms[0], dtype=torch.int64)
        for level, uniform in zip(reversed(self._levels), uniforms, strict=True):
            children = level[node.clamp(max=len(level) - 1)]
            starts = torch.where(order[:, None] < order, children[:, :, None], 0.0).sum(1)
            passed = (starts <= (uniform * children.sum(-1))[:, None]) & (children > 0)
            node = node * _BRANCHES + torch.where(passed, order, 0).amax(-1)
        return node.clamp(max=self._levels[0].numel() - 1)

    def read(self, items: Tensor) -> Tensor:
        """The weights of `items`."""
        return self._levels[0].view(-1)[items]

    def write(self, items: Tensor, weights: Tensor) -> None:
        """Set the weights of `items`, `[B]`. An item that comes twice gets one of its weights."""
        for level in self._levels:
            level.view(-1)[items] = weights
            if level is not self._levels[-1]:
                items = items // _BRANCHES
                weights = level[items].sum(-1)

    def used_part(self, items: int) -> list[Tensor]:
        """What to save, if only the first `items` have had a weight."""
        return [
            savable_part(level[: math.ceil(items / _BRANCHES ** (height + 1))])
            for height, level in enumerate(self._levels)
        ]

    def load(self, parts: list[Any]) -> None:
        """Take back what `used_part` gave."""
        for level, part in zip(self._levels, parts, strict=True):
            level[: len(part)] = part
