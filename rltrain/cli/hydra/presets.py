"""Which preset a run gets when none is named and there is no `ALGO/ENV` file."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from rltrain.cli.hydra.internals import Layer
from rltrain.config.nesting import merged


def candidates(
    layers: Sequence[Layer], envs: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the presets to try, best first, each with the values that have to stay on top of it.

    `envs` are the env's name and its family's. A user's variant takes the presets of what it is
    built on, up to the nearest shipped algorithm, but keeps what its own file sets.
    """
    lineage = [layer for layer in layers if layer.path.startswith("algo/")]
    for place, layer in reversed(list(enumerate(lineage))):
        algo = layer.path.removeprefix("algo/").removesuffix(".yaml")
        own = reduce(merged, (later.values for later in lineage[place + 1 :]), dict[str, Any]())
        yield from ((f"{algo}/{env}", own) for env in envs)
        if layer.shipped and "/" not in algo:
            return
