"""A user's own `nn.Module`, as an encoder or a body."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from rltrain.config.references import resolved
from rltrain.envs.restore.checksums import checksum, listed
from rltrain.envs.spec import Call
from rltrain.envs.user_code import invoke
from rltrain.errors import BadInput
from rltrain.spaces.observations import Part

EXAMPLE_ROWS = 3


def example(part: Part) -> Tensor:
    """A batch of the part, as an encoder gets it."""
    if part.kind in ("discrete", "task"):
        return torch.tensor(part.start).view(part.frame_shape).expand(EXAMPLE_ROWS, *part.shape)
    return torch.zeros(EXAMPLE_ROWS, *part.shape)


class UserModule(nn.Module):
    """Builds a user's module, and checks it on an example.

    It is always in evaluation mode: acting and learning have to see the same function.
    """

    def __init__(self, key: str, call: Call, inputs: Any, **offered: Any) -> None:
        """`inputs` is an example of what it gets. Its constructor may name any of `offered`."""
        super().__init__()
        name = f"{key}={call['_target_']}"
        module = invoke(resolved(call, key), **offered)
        if not isinstance(module, nn.Module):
            raise BadInput(f"{name} gave a {type(module).__name__}. It should give an nn.Module.")
        self.module = module.eval()
        try:
            with torch.no_grad():
                output = module(inputs)
        except Exception as error:
            raise BadInput(
                f"{name} cannot take a batch of {_shapes(inputs)}: {error}. "
                f"Its constructor gets the argument {' or '.join(offered)}, if it has one."
            ) from None
        fits = isinstance(output, Tensor) and output.ndim == 2 and len(output) == EXAMPLE_ROWS
        if not (fits and output.dtype == torch.float32 and output.numel()):
            raise BadInput(
                f"{name} turned a batch of {_shapes(inputs)} into {_shapes(output)}. It should "
                "give one float32 tensor of shape [batch, features]; try nn.Flatten() at its end."
            )
        self.size: int = output.shape[1]

    def forward(self, inputs: Any) -> Tensor:
        return self.module(inputs)

    def train(self, mode: bool = True) -> Self:
        """Do nothing, so that the module stays in evaluation mode."""
        return self

    def has_training_layers(self) -> bool:
        """Whether it has dropout or batch norm, which evaluation mode changes."""
        names = (type(layer).__name__ for layer in self.modules())
        return any("Dropout" in name or "BatchNorm" in name for name in names)


class PythonAttributes:
    """Checksums of what users' modules keep beside their tensors, which no checkpoint restores."""

    def __init__(self, model: nn.Module) -> None:
        users = (each.module for each in model.modules() if isinstance(each, UserModule))
        self._modules = [inner for module in users for inner in module.modules()]
        self.doubt: str | None = None  # why the modules may not be as they were saved

    def state_dict(self) -> dict[str, Any]:
        of_torch = vars(nn.Module())
        return {
            f"{place} {type(module).__name__}.{name}": checksum(value)
            for place, module in enumerate(self._modules)
            for name, value in vars(module).items()
            if name not in of_torch and not type(module).__module__.startswith("torch.")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        now = self.state_dict()
        if lost := sorted({key.split()[1] for key in state if state[key] != now.get(key)}):
            self.doubt = (
                f"{listed(lost)} did not come back as it was. If the module depends on that, "
                "keep it in a buffer"
            )


def _shapes(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_shapes(item)}" for key, item in value.items())
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"a {type(value).__name__}"
