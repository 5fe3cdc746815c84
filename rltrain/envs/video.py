"""Where rendered frames go: an mp4 file or a window."""

import io
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.errors import import_extra
from rltrain.runtime.storage import replacing

_SMALLEST_SIDE = 256  # pixels; a grid world's few would be a smear


class Video:
    """H.264 in a form that browsers play. The file appears when it is saved."""

    def __init__(self) -> None:
        self._bytes, self._av = io.BytesIO(), import_extra("av", "video")
        self._container = self._av.open(self._bytes, "w", format="mp4")
        self._stream: Any = None

    def __call__(self, frame: np.ndarray, fps: float) -> None:
        frame = _enlarged(frame)
        if self._stream is None:
            rate = Fraction(fps).limit_denominator(1000)
            self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast"})
            self._stream.height, self._stream.width = (side + side % 2 for side in frame.shape[:2])
            self._stream.pix_fmt = "yuv420p"  # which needs even sides
        picture = self._av.VideoFrame.from_ndarray(frame, format="rgb24")
        self._container.mux(self._stream.encode(picture))

    def save(self, path: Path) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(self._bytes.getbuffer())


class Window:
    """Shows frames at their own pace. Closing it is a Ctrl-C."""

    def __init__(self) -> None:
        self._pygame = import_extra("pygame", "video")
        self._clock = self._pygame.time.Clock()

    def __call__(self, frame: np.ndarray, fps: float) -> None:
        pygame = self._pygame
        picture = pygame.surfarray.make_surface(_enlarged(frame).swapaxes(0, 1))
        window = pygame.display.get_surface() or pygame.display.set_mode(picture.get_size())
        window.blit(picture, (0, 0))
        pygame.display.flip()
        self._clock.tick(fps)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt


def _enlarged(frame: np.ndarray) -> np.ndarray:
    factor = -(-_SMALLEST_SIDE // max(frame.shape[:2]))
    return frame.repeat(factor, 0).repeat(factor, 1) if factor > 1 else np.ascontiguousarray(frame)
