"""AdamW and target networks on flat vectors, written so that they can run compiled."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from rltrain.config.options import Fraction, NonNegative, Options, Positive
from rltrain.runtime import ranks

# The moments of a weight that gets no gradient, such as a dead ReLU's, decay into subnormal
# numbers and stay there. Processors are slow at those, so a moment this small is kept as 0.
NEGLIGIBLE_MOMENT = 1e-33
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class AdamOptions(Options):
    epsilon: Positive
    beta1: Fraction
    beta2: Fraction
    weight_decay: NonNegative
    max_grad_norm: Positive | None


class Adam:
    """Adam with decoupled weight decay and gradient-norm clipping."""

    def __init__(self, parameters: Iterable[nn.Parameter], options: AdamOptions) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = pack(self.parameters)
        self.mean = torch.zeros_like(self.weights)
        self.mean_square = torch.zeros_like(self.weights)
        self.steps = self.weights.new_zeros((), dtype=torch.int64)
        # A tensor, so that compiled code serves every value of these.
        self._settings = self.weights.new_tensor(
            [
                options.epsilon,
                1 - options.beta1,
                1 - options.beta2,
                options.weight_decay,
                options.max_grad_norm or torch.inf,
            ]
        ).unbind()

    def step(self, gradient: Tensor, lr: Tensor, enabled: Tensor | None = None) -> Tensor:
        """Apply a flat gradient, and return its norm from before clipping.

        If `enabled` is false or the gradient is not finite, the weights, the moments and the
        step count all stand still. With several ranks, their mean gradient is applied.
        """
        gradient = ranks.mean(gradient)
        epsilon, rate1, rate2, weight_decay, max_norm = self._settings
        norm = torch.linalg.vector_norm(gradient)
        apply = norm.isfinite() if enabled is None else norm.isfinite() & enabled
        gradient = gradient * (max_norm / (norm + 1e-6)).clamp(max=1.0)

        mean = self.mean.lerp(gradient, rate1)
        mean_square = self.mean_square.lerp(gradient.square(), rate2)
        steps = self.steps + 1
        # 1 - beta^steps, in a form that keeps float32's precision for a beta near 1.
        bias1, bias2 = (-torch.expm1(steps * torch.log1p(-rate)) for rate in (rate1, rate2))
        direction = mean / ((mean_square / bias2).sqrt() + epsilon)
        weights = self.weights * (1 - lr * weight_decay) - (lr / bias1) * direction

        mean = torch.where(mean.abs() < NEGLIGIBLE_MOMENT, 0, mean)
        mean_square = torch.where(mean_square < NEGLIGIBLE_MOMENT, 0, mean_square)
        self.weights.copy_(torch.where(apply, weights, self.weights))
        self.mean.copy_(torch.where(apply, mean, self.mean))
        self.mean_square.copy_(torch.where(apply, mean_square, self.mean_square))
        self.steps.add_(apply)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "mean_square": self.mean_square, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])


def flat_gradients(loss: Tensor, *optimizers: Adam) -> list[Tensor]:
    """The gradient of `loss` for each optimiser's weights, from one backward pass."""
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    return [
        torch.cat([next(gradients).reshape(-1) for _ in optimizer.parameters])
        for optimizer in optimizers
    ]


class Target(Generic[ModuleT]):
    """A copy of `online` that trails the weights which `optimizer` trains."""

    def __init__(self, online: ModuleT, optimizer: Adam) -> None:
        self.module = copy.deepcopy(online)
        self._online = optimizer.weights
        copies = dict(zip(online.parameters(), self.module.parameters(), strict=True))
        self._weights = pack([copies[parameter] for parameter in optimizer.parameters])
        self.module.requires_grad_(False)

    def follow(self, tau: Tensor | float) -> None:
        self._weights.lerp_(self._online, tau)

    def state_dict(self) -> dict[str, Any]:
        return self.module.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state)


def pack(tensors: Sequence[Tensor], pinned: bool = False) -> Tensor:
    """Move `tensors` into one flat vector, leave each as a view of it, and return the vector."""
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
    flat = flat.pin_memory() if pinned else flat
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.data = part.view(tensor.shape)
    return flat
