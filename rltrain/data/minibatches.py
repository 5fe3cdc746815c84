"""Shuffled minibatches of a fixed size."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rltrain.maths.distributions import Distribution
from rltrain.runtime import ranks

PADDING = -1


@dataclass(frozen=True)
class Minibatch:
    """`B` rows of a round. The last three fields are the model's now, and have gradients."""

    rows: Tensor  # their numbers in the flattened round, `t * N + env`
    weight: Tensor  # sums to 1, and is 0 for padding and absent rows
    obs: dict[str, Tensor]  # normalised
    sample: Tensor
    log_prob: Tensor  # of the sample, when it was drawn
    advantages: Tensor  # as the policy loss uses them
    returns: Tensor  # the targets of `values`
    distribution: Distribution
    values: Tensor  # `[B, 1]`, or with a second column for the cost
    carries: Tensor | None  # the memory after each row

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of `losses`, `[B]`, over the rows that count."""
        if losses.shape != self.weight.shape:  # broadcasting would give a wrong mean in silence
            raise ValueError(
                f"mean() takes a value for each row, not the shape {list(losses.shape)}"
            )
        return (self.weight * losses).sum()


def shuffled_rows(
    generator: np.random.Generator, rows: int, size: int, epochs: int, at_least: int = 0
) -> np.ndarray:
    """Row numbers, `[epochs, minibatches, size]`, in which each row comes once an epoch.

    Where `size` does not divide `rows`, the rows are spread evenly and the rest is `PADDING`,
    so that no optimiser step rests on a handful of samples. There are `at_least` minibatches.
    """
    minibatches = max(math.ceil(rows / size), at_least)
    order = np.full((epochs, size * minibatches), PADDING)
    order[:, :rows] = generator.permuted(np.broadcast_to(np.arange(rows), (epochs, rows)), axis=1)
    return np.ascontiguousarray(order.reshape(epochs, size, minibatches).transpose(0, 2, 1))


class Windows:
    """Cuts a round's time-major rows into windows of `length` steps of one env."""

    def __init__(self, steps: int, envs: int, length: int, batch_size: int) -> None:
        padded = np.full((math.ceil(steps / length) * length, envs), PADDING)
        padded[:steps] = np.arange(steps * envs).reshape(steps, envs)
        rows = padded.reshape(-1, length, envs).transpose(0, 2, 1).reshape(-1, length)
        self._rows = np.concatenate([rows, np.full((1, length), PADDING)])  # PADDING picks the last
        self.shape = length, min(max(batch_size // length, 1), len(rows))  # of a minibatch

    def shuffled(
        self, generator: np.random.Generator, epochs: int, present: np.ndarray | None = None
    ) -> np.ndarray:
        """Row numbers, `[minibatches, length, windows]`, in which each row comes once an epoch.

        Rows that are not `present`, `[T, N]`, become `PADDING`, and empty windows are left out.
        """
        rows, size, at_least = self._rows, self.shape[1], 0
        if present is not None:
            rows = np.where(present.flatten()[rows], rows, PADDING)
            rows = np.concatenate([rows[(rows != PADDING).any(1)], rows[-1:]])
            # Every rank has to take as many optimiser steps.
            at_least = int(ranks.largest(torch.tensor([math.ceil((len(rows) - 1) / size)])))
        order = shuffled_rows(generator, len(rows) - 1, size, epochs, at_least)
        return np.ascontiguousarray(rows[order.reshape(-1, size)].transpose(0, 2, 1))
