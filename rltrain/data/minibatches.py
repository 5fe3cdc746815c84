"""Shuffled minibatches of a fixed size."""

import math

import numpy as np

PADDING = -1


def shuffled_rows(generator: np.random.Generator, rows: int, size: int, epochs: int) -> np.ndarray:
    """Row numbers, `[epochs, minibatches, size]`, in which each row comes once an epoch.

    Where `size` does not divide `rows`, the rows are spread evenly and the rest is `PADDING`,
    so that no optimiser step rests on a handful of samples.
    """
    minibatches = math.ceil(rows / size)
    order = np.full((epochs, size * minibatches), PADDING)
    order[:, :rows] = generator.permuted(np.broadcast_to(np.arange(rows), (epochs, rows)), axis=1)
    return np.ascontiguousarray(order.reshape(epochs, size, minibatches).transpose(0, 2, 1))
