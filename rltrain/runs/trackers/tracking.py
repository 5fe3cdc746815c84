"""The trackers that a run's `log.to` names."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rltrain.config.secrets import hidden
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.runs.trackers import TrackedRun
from rltrain.runs.trackers.client import FILE, SyncState, TrackerClient
from rltrain.runs.trackers.options import LogOptions
from rltrain.system.console import quoted

PATIENCE = 60.0  # seconds without an answer, at the end of a run
PATIENCE_AT_A_STOP = 10.0  # seconds in all: a scheduler's kill may follow


class Tracking:
    """A `Tracker` that stands for all of them."""

    def __init__(self, config: dict[str, Any], folder: RunFolder, terminal: Terminal) -> None:
        self._config, self._options = config, LogOptions(**config["log"])
        self._folder, self._terminal = folder, terminal
        # Without trackers now, those of before still have to know which rows are replaced.
        is_needed = self._options.to or (folder.path / FILE).exists()
        self._state = SyncState(folder, Path.cwd(), terminal.notify) if is_needed else None
        self._clients: list[TrackerClient] = []
        self._shown: set[str] = set()

    def start(self, step: int) -> None:
        """Start the trackers for a run whose last row is that of `step`."""
        if self._state:
            self._state.rewind(step)
            self._start(self._make_clients(step))

    def complete(self, step: int, has_changed: bool, is_stopping: Callable[[], object]) -> bool:
        """Send a finished run to the trackers that lack some of it. False if there are none."""
        clients = self._make_clients(step)
        lacking = [each for each in clients if has_changed or not each.is_complete("finished")]
        if not lacking:
            return False
        if has_changed:  # so that a plain resume knows of them
            self._folder.write_config(self._config)
        self._terminal.say(f"Sending the run to {', '.join(client.name for client in lacking)}.")
        self._start(lacking)
        self.close("finished", is_stopping)
        return True

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for client in self._clients:
            client.log(step, metrics)
        self._pass_on_news()

    def close(self, status: str, is_stopping: Callable[[], object]) -> None:
        """Wait for the trackers to take the rest, for as long as they answer."""
        started = time.monotonic()

        def is_too_long(silence: float) -> bool:
            self._pass_on_news()
            waited = time.monotonic() - started
            if waited > 3:
                self._say_once("Waiting for the trackers. Ctrl-C cuts that short.")
            return silence > PATIENCE or bool(waited > PATIENCE_AT_A_STOP and is_stopping())

        for client in self._clients:
            client.end(status)
        try:
            for client in self._clients:
                client.wait(is_too_long)
        finally:
            for client in self._clients:  # after a second Ctrl-C
                client.wait(lambda _: True)
        self._pass_on_news()
        for client in self._clients:
            if not client.is_complete(status):
                self._terminal.notify(
                    f"{client.name} lacks some of the run. It gets the rest from: "
                    f"rltrain resume {quoted(str(self._folder.shown))}"
                )

    def _make_clients(self, step: int) -> list[TrackerClient]:
        if not (state := self._state):
            return []
        options, path = self._options, self._folder.path.resolve()
        sweep = next((each for each in path.parents if (each / "sweep.json").is_file()), None)
        name = path.relative_to(sweep or path.parent).as_posix()
        if label := self._config["label"]:  # the jobs of a sweep may share theirs
            name = f"{label}, {name}" if sweep else label
        run = TrackedRun(
            id=state.id,
            name=name,
            project=options.project,
            group=sweep.name if sweep else None,
            tags=options.tags,
            config=hidden(self._config),
            folder=path,
            step=0,
        )
        return [TrackerClient(entry, run, self._folder, state, step) for entry in options.to]

    def _start(self, clients: list[TrackerClient]) -> None:
        self._clients = clients
        for client in clients:
            client.start()

    def _pass_on_news(self) -> None:
        for client in self._clients:
            if client.location:
                self._say_once(f"{client.name}: {client.location}")
            while client.notices:
                self._terminal.notify(client.notices.popleft())

    def _say_once(self, line: str) -> None:
        if line not in self._shown:
            self._shown.add(line)
            self._terminal.say(line)
