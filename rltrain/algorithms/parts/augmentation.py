"""`algo.augment`: random shifts of images, as in DrQ (Kostrikov et al., 2021)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rltrain.errors import BadInput
from rltrain.networks.encoders import ChannelsFirst
from rltrain.runtime.draws import Draws
from rltrain.spaces.observations import Observations

_SHARE_OF_A_SIDE = 0.05  # 4 pixels of 84


class RandomShift:
    """Moves each image by a few pixels, and repeats its edge. All frames of a stack move alike."""

    def __init__(
        self, setting: bool | int, observations: Observations, draws: Draws, lanes: int
    ) -> None:
        """A batch's rows are time-major in so many `lanes`. All rows of a lane move alike."""
        parts = observations.parts.items() if setting else ()
        self._images = {key: ChannelsFirst(part) for key, part in parts if part.kind == "image"}
        if setting and not self._images:
            raise BadInput(
                f"algo.augment shifts images, but the observations are {observations}. "
                "Use algo.augment=false, or for numbers alone another algorithm than drq."
            )
        self._reach = {
            key: max(round(_SHARE_OF_A_SIDE * min(image.sides)), 1) if setting is True else setting
            for key, image in self._images.items()
        }
        if any(self._reach[key] >= min(image.sides) for key, image in self._images.items()):
            raise BadInput(f"algo.augment={setting} would shift an image out of sight. Lower it.")
        self._draws = {key: draws.integers(2, lanes) for key in self._images}

    def __call__(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Runs compiled."""
        return {**obs, **{key: self._shifted(key, obs[key]) for key in self._images if key in obs}}

    def _shifted(self, key: str, images: Tensor) -> Tensor:
        reach, draws = self._reach[key], self._draws[key]
        pixels = self._images[key].planes(images)
        offsets = (draws % (2 * reach + 1) - reach)[:, None]
        offsets = offsets.expand(-1, len(images) // draws.shape[1], -1).flatten(1)
        each, planes, rows, columns = (
            torch.arange(n, device=images.device) for n in pixels.shape[:4]
        )
        rows = (rows + offsets[0, :, None]).clamp(0, len(rows) - 1)[:, None, :, None]
        columns = (columns + offsets[1, :, None]).clamp(0, len(columns) - 1)[:, None, None]
        moved = pixels[each[:, None, None, None], planes[:, None, None], rows, columns]
        return moved.reshape(images.shape)
