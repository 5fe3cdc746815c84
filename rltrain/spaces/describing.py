"""From a Gymnasium observation space to its parts."""

from collections.abc import Iterator, Sequence

import numpy as np
from gymnasium import Space, spaces

from rltrain.errors import BadInput, Notify, suggest
from rltrain.spaces.observations import Described, Observations, Part, Path


def describe_observations(
    space: Space, notify: Notify, privileged: Sequence[str] = ()
) -> Observations:
    """A Gymnasium observation space as plain data, with a part for each leaf."""
    if isinstance(space, Described):
        return space.description
    parts: dict[str, Part] = {}
    for path, leaf in leaves(space, []):
        key = ".".join(map(str, path)) or "obs"
        if key in parts or key.startswith("@"):
            raise BadInput(f"The observation's key {key!r} is taken. Rename that part.")
        if isinstance(leaf, spaces.Text) or (leaf.dtype is not None and leaf.dtype.kind == "U"):
            notify(f"The observation's {key!r} is text, which the policy does not read.")
        else:
            parts[key] = _part(key, path, leaf).model_copy(update={"raw_dtype": str(leaf.dtype)})
    if not parts:
        raise BadInput("The observation has no numeric part. Add a Box or a Discrete one.")
    return Observations(parts=mark_privileged(parts, privileged))


def channels_last(shape: Sequence[int]) -> bool:
    """Whether the last three axes are height, width, channels, and not channels first."""
    first, middle, last = shape[-3:]
    return first == middle or (middle != last and last < first)


def _part(key: str, path: Path, leaf: Space) -> Part:
    shape = [int(size) for size in leaf.shape or ()]
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        choices, start = np.ravel(counts).tolist(), np.ravel(leaf.start).tolist()
        return Part(
            path=path, kind="discrete", shape=shape, dtype="int64", choices=choices, start=start
        )
    if isinstance(leaf, spaces.MultiBinary):
        return Part(path=path, kind="binary", shape=shape, dtype="uint8")
    if not isinstance(leaf, spaces.Box):
        raise BadInput(
            f"The observation {key!r} is a {type(leaf).__name__} space, which is not supported. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, or drop that part with "
            "gymnasium.wrappers.FilterObservation in env.wrappers."
        )
    in_bytes = leaf.dtype in (np.uint8, np.bool_)
    if _is_image(shape, in_bytes):
        brightest = float(max(leaf.high.astype(float).max(), -leaf.low.astype(float).min()))
        if 0 < brightest < 1e30:  # with nothing to scale it by, it is normalised like any Box
            dtype = "uint8" if in_bytes else "float32"
            return Part(path=path, kind="image", shape=shape, dtype=dtype, brightest=brightest)
    return Part(path=path, kind="box", shape=shape, dtype="float32")


def _is_image(shape: list[int], in_bytes: bool) -> bool:
    if len(shape) < 3:
        return in_bytes and len(shape) == 2 and min(shape) >= 16
    sides = shape[-3:-1] if channels_last(shape) else shape[-2:]
    return min(sides) >= (3 if in_bytes else 16)


def mark_privileged(parts: dict[str, Part], names: Sequence[str]) -> dict[str, Part]:
    """`parts`, with those that `env.privileged` names kept from the actor."""
    marked = dict(parts)
    for name in names:
        keys = [key for key in parts if f"{key}.".startswith(f"{name}.")]
        if not keys:
            raise BadInput(f"env.privileged: the observation has no {name}. {suggest(name, parts)}")
        marked |= {key: parts[key].model_copy(update={"privileged": True}) for key in keys}
    if all(part.privileged for part in marked.values()):
        raise BadInput("env.privileged leaves the actor nothing to observe. List fewer keys.")
    return marked


def leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from leaves(child, [*path, key])
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, [*path, index])
    else:
        yield path, space
