"""Trackers of a user's own, which the tests name by `_target_`."""

import json
import os
import random
import time
from pathlib import Path


class Lines:
    """Writes each call to a file, as a line of JSON."""

    def __init__(self, run, file="calls.jsonl"):
        self.file, self.location = file, f"in {file}"
        about = {name: getattr(run, name) for name in ("id", "name", "project", "group", "tags")}
        self.write("open", about | {"seed": run.config["seed"], "step": run.step})

    def write(self, *call):
        with Path(self.file).open("a", encoding="utf-8") as file:
            file.write(json.dumps(call) + "\n")

    def log(self, step, metrics):
        random.random()
        self.write("log", step, metrics)

    def add_policy(self, path):
        self.write("policy", path.name)

    def close(self, status):
        self.write("close", status)


class Faulty(Lines):
    """Fails as the file `fault` says, for as long as that exists."""

    def log(self, step, metrics):
        fault = Path("fault").read_text(encoding="utf-8") if Path("fault").exists() else None
        if fault == "raises":
            raise ConnectionError("no route to [bold]the server")
        if fault == "dies":
            os._exit(1)
        if fault == "hangs":
            time.sleep(600)
        if fault == "once" and step > 32:
            Path("fault").unlink()
            raise ConnectionError
        super().log(step, metrics)


class Least:
    def log(self, step, metrics):
        Path("least").write_text(str(step), encoding="utf-8")


class NoTracker:
    pass
