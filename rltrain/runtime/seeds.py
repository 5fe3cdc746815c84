"""Every random stream of a run, derived from its one seed."""

import random
import zlib
from typing import Any

import numpy as np
import torch

from rltrain.runtime.state import from_plain, to_plain


class Seeds:
    """Independent streams for each rank, each named by a purpose and optionally by numbers."""

    def __init__(self, seed: int, rank: int = 0) -> None:
        self.seed, self._rank = seed, rank

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self._sequence(purpose)))

    def integers(self, count: int, purpose: str, *numbers: int) -> list[int]:
        """Seeds for envs. They have 32 bits, because many envs hand them to NumPy's legacy API."""
        return self._sequence(purpose, *numbers).generate_state(count).tolist()

    def seed_globals(self) -> None:
        """For weight initialisation, and for envs that draw from a global generator."""
        for_python, for_numpy, for_torch = self.integers(3, "globals")
        random.seed(for_python)
        np.random.seed(for_numpy)
        torch.manual_seed(for_torch)

    def _sequence(self, purpose: str, *numbers: int) -> np.random.SeedSequence:
        purpose += f" of rank {self._rank}" if self._rank else ""
        return np.random.SeedSequence(self.seed, spawn_key=(zlib.crc32(purpose.encode()), *numbers))


class GlobalGenerators:
    """Their state. We draw nothing from them while training, but an env may."""

    def state_dict(self) -> dict[str, Any]:
        numpy = to_plain(np.random.get_state())
        cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return {
            "python": random.getstate(),
            "numpy": numpy,
            "torch": torch.get_rng_state(),
            "cuda": cuda,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(from_plain(state["numpy"]))
        torch.set_rng_state(state["torch"].clone())
        for gpu, own in enumerate(state.get("cuda", [])[: torch.cuda.device_count()]):
            torch.cuda.set_rng_state(own.clone(), gpu)
