"""Recurrent layers. All that they carry from step to step is one flat vector for each env."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rltrain.compile.scan import scan
from rltrain.networks.layers import linear
from rltrain.networks.options import NetworkOptions

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


class Memory(nn.Module):
    """Stacked RNN, GRU or LSTM layers, with torch's equations and order of gates.

    The first layer's input needs no carry, so `gates` works it out for all steps at once.
    """

    def __init__(self, inputs: int, options: NetworkOptions) -> None:
        super().__init__()
        assert options.memory
        self._kind, self._width = options.memory, options.memory_size
        self._layer_size = self._width * (2 if self._kind == "lstm" else 1)
        self.carry_size = self._layer_size * options.memory_layers
        sizes = [inputs, *[self._width] * (options.memory_layers - 1)]
        self.from_input = nn.ModuleList(self._gate_layer(size, options) for size in sizes)
        self.from_carry = nn.ModuleList(self._gate_layer(self._width, options) for _ in sizes)
        self.size, self.projection = self._width, nn.Sequential()
        if options.memory_projection:
            self.size = options.memory_projection
            self.projection.append(linear(self._width, self.size, 1.0, options))

    def gates(self, codes: Tensor) -> Tensor:
        """What the input adds to the first layer's gates."""
        return self.from_input[0](codes)

    def cell(self, carry: Tensor, gates: Tensor) -> Tensor:
        states: list[Tensor] = []
        for layer, before in enumerate(carry.split(self._layer_size, -1)):
            if layer:
                gates = self.from_input[layer](states[-1])
            output = before[:, -self._width :]  # an LSTM's cell state lies in front of it
            recurrent = self.from_carry[layer](output)
            if self._kind == "lstm":
                let_in, keep, new, let_out = (gates + recurrent).chunk(4, -1)
                cell = keep.sigmoid() * before[:, : self._width] + let_in.sigmoid() * new.tanh()
                states += [cell, let_out.sigmoid() * cell.tanh()]
            elif self._kind == "gru":
                cut = 2 * self._width
                reset, keep = (gates[:, :cut] + recurrent[:, :cut]).sigmoid().chunk(2, -1)
                new = (gates[:, cut:] + reset * recurrent[:, cut:]).tanh()
                states.append(new + keep * (output - new))
            else:
                states.append((gates + recurrent).tanh())
        return torch.cat(states, -1)

    def cell_weights(self) -> list[Tensor]:
        return [*self.from_input[1:].parameters(), *self.from_carry.parameters()]

    def output(self, carry: Tensor) -> Tensor:
        """The last layer's output, after any projection."""
        return self.projection(carry[:, -self._width :])

    def _gate_layer(self, inputs: int, options: NetworkOptions) -> nn.Linear:
        layer = nn.Linear(inputs, _GATES[self._kind] * self._width)
        for weight in layer.parameters():
            nn.init.uniform_(weight, -(self._width**-0.5), self._width**-0.5)
        if options.orthogonal:
            for gate in layer.weight.detach().split(self._width):
                nn.init.orthogonal_(gate)
            nn.init.zeros_(layer.bias)
        return layer


class Remembered(dict[str, Tensor]):
    """Observations that bring along the runs which they lie in, so that a memory can read them.

    `runs` are `[T * W, ...]` and time-major, and these observations are their `rows`. A memory
    starts empty, or from its entry in `carries`, and is emptied where `starts`, `[T, W]`, is true.
    """

    def __init__(
        self,
        obs: Mapping[str, Tensor],
        runs: Mapping[str, Tensor],
        starts: Tensor,
        rows: slice | Tensor,
        carries: Mapping[Memory, Tensor] | None = None,
    ) -> None:
        super().__init__(obs)
        self.runs, self._starts, self._rows, self._carries = runs, starts, rows, carries or {}

    def carries_of(self, memory: Memory, codes: Tensor) -> Tensor:
        """The memory's carry after each of these observations. `codes` are those of `runs`."""
        empty = codes.new_zeros(self._starts.shape[1], memory.carry_size)
        return unroll([memory], [codes], self._carries.get(memory, empty), self._starts)[self._rows]


def unroll(
    memories: Sequence[Memory], codes: Sequence[Tensor], carry: Tensor, episode_start: Tensor
) -> Tensor:
    """The carries after each of T steps, `[T * B, size]`, of several memories side by side.

    `codes` are `[T * B, any]` and time-major, `carry` is `[B, size]` and `episode_start` `[T, B]`.
    """
    gates = [memory.gates(own) for memory, own in zip(memories, codes, strict=True)]
    gate_sizes, carry_sizes = [own.shape[1] for own in gates], [m.carry_size for m in memories]

    def cells(before: Tensor, inputs: Tensor) -> Tensor:
        own = zip(memories, before.split(carry_sizes, 1), inputs.split(gate_sizes, 1), strict=True)
        return torch.cat([memory.cell(*arguments) for memory, *arguments in own], 1)

    weights = [weight for memory in memories for weight in memory.cell_weights()]
    inputs = torch.cat(gates, 1).unflatten(0, episode_start.shape)
    return scan(cells, weights, carry, inputs, (~episode_start).float()[..., None]).flatten(0, 1)
