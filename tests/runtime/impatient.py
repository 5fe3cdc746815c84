"""rltrain, with ranks that wait SILENCE seconds for a silent node, and START for all to join."""

import os
from datetime import timedelta

from rltrain.cli.main import run_as_process
from rltrain.runtime import ranks

if __name__ == "__main__":
    ranks._SILENCE = int(os.environ.get("SILENCE", ranks._SILENCE))
    if "START" in os.environ:
        ranks._PATIENCE_AT_START = timedelta(seconds=float(os.environ["START"]))
    run_as_process()
