"""Builds recorded segments into shared libraries: `python -m ... FOLDER`.

It runs in a process of its own, so steps build side by side and the trainer never pays for
inductor's imports or memory.
"""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import torch

from rltrain.compile.recording import define_replay
from rltrain.compile.torch_private import build_native

REQUEST = "request.json"  # by key, the source and the inputs; KEY.so is the answer


class _Replay(torch.nn.Module):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.replay = define_replay(source)

    def forward(self, *inputs: torch.Tensor) -> tuple[()]:
        self.replay(*inputs)
        return ()


def _die_with_parent(folder: Path) -> None:
    while os.read(sys.stdin.fileno(), 1):  # the pipe closes when the parent ends, however it ends
        pass
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main(folder: Path) -> None:
    threading.Thread(target=_die_with_parent, args=[folder], daemon=True).start()
    request = json.loads((folder / REQUEST).read_text(encoding="utf-8"))
    for key, (source, layouts) in request.items():
        inputs = [torch.empty(size, dtype=getattr(torch, dtype)) for dtype, size in layouts]
        shutil.move(build_native(_Replay(source), inputs), folder / f"{key}.so")
    os._exit(0)  # unloading torch and inductor takes another second


if __name__ == "__main__":
    main(Path(sys.argv[1]))
