"""Target networks."""

import copy
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from rltrain.runtime.optimizer import Adam, pack

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Target(Generic[ModuleT]):
    """A copy of `online` that trails the weights which `optimizer` trains."""

    def __init__(self, online: ModuleT, optimizer: Adam) -> None:
        self.module = copy.deepcopy(online)
        self._online = optimizer.weights
        self._weights = pack([p for p in self.module.parameters() if p.requires_grad])
        self.module.requires_grad_(False)

    def follow(self, tau: Tensor | float) -> None:
        self._weights.lerp_(self._online, tau)

    def state_dict(self) -> dict[str, Any]:
        return self.module.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state)
