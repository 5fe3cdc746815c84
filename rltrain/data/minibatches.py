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


class Windows:
    """Cuts a round's time-major rows into windows of `length` steps of one env."""

    def __init__(self, steps: int, envs: int, length: int, batch_size: int) -> None:
        padded = np.full((math.ceil(steps / length) * length, envs), PADDING)
        padded[:steps] = np.arange(steps * envs).reshape(steps, envs)
        rows = padded.reshape(-1, length, envs).transpose(0, 2, 1).reshape(-1, length)
        self._rows = np.concatenate([rows, np.full((1, length), PADDING)])  # PADDING picks the last
        self.shape = length, min(max(batch_size // length, 1), len(rows))  # of a minibatch

    def shuffled(self, generator: np.random.Generator, epochs: int) -> np.ndarray:
        """Row numbers, `[minibatches, length, windows]`, in which each row comes once an epoch."""
        order = shuffled_rows(generator, len(self._rows) - 1, self.shape[1], epochs)
        return np.ascontiguousarray(self._rows[order.reshape(-1, self.shape[1])].transpose(0, 2, 1))
