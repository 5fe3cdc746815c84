"""A recurrence over time that can be differentiated, and is compiled as one cell."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.recording import each

Cell = Callable[[Tensor, Tensor], Tensor]  # from a carry and an input to the next carry


def scan(
    cell: Cell, weights: Sequence[Tensor], carry: Tensor, inputs: Tensor, keep: Tensor
) -> Tensor:
    """`after[t] = cell(keep[t] * after[t - 1], inputs[t])`, from `after[-1] = carry`.

    `carry` is `[B, size]`, `inputs` `[T, B, any]`, `keep` `[T, B, 1]`, the result `[T, B, size]`.
    Gradients reach `inputs` and `weights`, which are all that `cell` learns, but not `carry`.
    """
    return _Scan.apply(cell, carry, inputs.contiguous(), keep.contiguous(), *weights)


class _Scan(torch.autograd.Function):
    """The backward pass computes each cell again, so only the carries pass between the loops."""

    @staticmethod
    def forward(
        ctx: Any, cell: Cell, carry: Tensor, inputs: Tensor, keep: Tensor, *weights: Tensor
    ) -> Tensor:
        def advance(before: Tensor, after: Tensor, now: Tensor, kept: Tensor) -> None:
            after.copy_(cell(kept * before, now))

        carries = carry.expand(len(inputs) + 1, -1, -1).clone(memory_format=torch.contiguous_format)
        each(advance, carries[:-1], carries[1:], inputs, keep)
        ctx.cell, ctx.weights = cell, weights
        ctx.save_for_backward(carries, inputs, keep)
        return carries[1:].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        carries, inputs, keep = ctx.saved_tensors
        by_carry = torch.cat([torch.zeros_like(carries[:1]), gradients[0]])
        by_input = torch.zeros_like(inputs)
        by_weight = [torch.zeros_like(weight) for weight in ctx.weights]

        def retreat(before: Tensor, now: Tensor, kept: Tensor, *rows: Tensor) -> None:
            by_after, *totals = *rows, *by_weight
            before, now = before.detach().requires_grad_(), now.detach().requires_grad_()
            with torch.enable_grad():
                after = ctx.cell(kept * before, now)
            shares = torch.autograd.grad(after, [before, now, *ctx.weights], by_after)
            for total, share in zip(totals, shares, strict=True):
                total.add_(share)

        sequences = carries[:-1], inputs, keep, by_carry[1:], by_carry[:-1], by_input
        each(retreat, *sequences, reverse=True)
        return None, None, by_input, None, *by_weight
