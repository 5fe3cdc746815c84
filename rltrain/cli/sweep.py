"""`rltrain -m`: a run for each combination of values, through Hydra's sweeper and launcher."""

import hashlib
import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rltrain.cli.composer import FILE_GROUP, PRIMARY, Composer, hydra_errors
from rltrain.cli.jobs import make_request
from rltrain.cli.output import print_failure, show
from rltrain.cli.overrides import for_hydra, parse_one, split
from rltrain.errors import BadInput
from rltrain.runner import Request, check, rehearse, train
from rltrain.runs.folder import RunFolder, folder_name, new_folder_path, remove_if_unused
from rltrain.runs.terminal import format_score
from rltrain.runtime.stopping import Stop

_LONGEST_NAME = 150


class Sweep:
    def __init__(self, composer: Composer, words: Sequence[str], overrides: list[str]) -> None:
        self._composer, self._words, self._overrides = composer, words, overrides
        with hydra_errors():
            self._parsed = [parse_one(word) for word in overrides]
        self._fixed = {o.key_or_group for o in self._parsed if not o.is_sweep_override()}
        self._stop: Stop | None = None
        self._failed: set[str] = set()

    def run(self) -> int:
        jobs, complete = self._known_jobs()
        values = [self._composer.values(job) for job in jobs]
        if len(dirs := {each.get("dir") for each in values}) > 1:
            raise BadInput("With -m, dir is the folder of the whole sweep. Give one dir.")
        given = dirs.pop()
        self._folder = Path(str(given)).expanduser() if given else new_folder_path("sweep")
        try:
            if RunFolder(self._folder).holds_run():
                raise BadInput(f"{self._folder} already holds a run. Choose another dir.")
            requests = [self._request(each, job) for each, job in zip(values, jobs, strict=True)]
            names = [Path(str(request.config.run.dir)).name for request in requests]
            if complete and (twice := [name for name, n in Counter(names).items() if n > 1]):
                raise BadInput(f"The sweep has the job {twice[0]} twice. List each value once.")
            self._check(requests)
            folder = for_hydra(f"dir={self._folder}", False).replace("++dir", "hydra.sweep.dir", 1)
            with hydra_errors():
                self._composer.hydra.multirun(PRIMARY, self._job, [*self._overrides, folder], False)
        finally:
            if not given:
                remove_if_unused(self._folder)
        if not complete:
            names = sorted({p.parent.name for p in self._folder.glob("*/run.json")} | self._failed)
        return self._report(names)

    def _known_jobs(self) -> tuple[list[list[str]], bool]:
        """The jobs that can be checked beforehand, and whether they are all of them."""
        choices = [o for o in self._parsed if o.key_or_group in (*self._fixed, "env", FILE_GROUP)]
        jobs = BasicSweeper.split_arguments(choices, None)[0]
        sweeper = self._composer.compose(jobs[0]).hydra.sweeper
        if not sweeper._target_.endswith(".BasicSweeper") or sweeper.params:
            return jobs, False
        with hydra_errors():
            return BasicSweeper.split_arguments(self._parsed, None)[0], True

    def _check(self, requests: list[Request]) -> None:
        for request in requests:
            check(request)
        if HydraConfig.get().launcher._target_.endswith(".BasicLauncher"):  # jobs run right here
            kinds = {repr(r.config.stored() | {"seed": 0}): r.config for r in requests}
            for config in kinds.values():
                rehearse(config)

    def _request(self, values: dict[str, Any], overrides: Sequence[str]) -> Request:
        folder = self._folder / self._name(overrides, values.get("seed"))
        return make_request(values | {"dir": str(folder)}, self._words, overrides)

    def _name(self, overrides: Sequence[str], seed: Any) -> str:
        """What varies, and always the seed, so that more seeds can be added later."""
        varying = {key: value for key, value in map(split, overrides) if key not in self._fixed}
        varying.pop("seed", None)
        parts = [f"{key}={folder_name(unquote(value))}" for key, value in varying.items()]
        name = folder_name(",".join([*parts, f"seed={seed}"])).removeprefix(f"{FILE_GROUP}=")
        if len(name) > _LONGEST_NAME:
            return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return name

    def _job(self, config: DictConfig) -> float:
        """The final return, for a sweeper that searches; NaN if there is none."""
        if self._stop:
            return math.nan
        overrides = list(HydraConfig.get().overrides.task)
        try:
            run = train(self._request(self._composer.plain(config), overrides))
        except Exception as error:  # one job's failure stops no other
            print_failure(error)
            self._failed.add(self._name(overrides, config.get("seed")))
            return math.nan
        self._stop = run.stop
        return (run.info["final_evaluation"] or {}).get("return_mean", math.nan)

    def _report(self, names: list[str]) -> int:
        width, statuses = max(map(len, ["job", *names])), set()
        show(f"{'job':<{width}}  {'status':<11}  final return")
        for name in names:
            folder = RunFolder(self._folder / name)
            info = folder.read_info() if folder.holds_run() else {}
            status = "failed" if name in self._failed else info.get("status", "not started")
            final = info.get("final_evaluation")
            score = format_score(final["return_mean"]) if final else "-"
            show(f"{name:<{width}}  {status:<11}  {score}")
            statuses.add(status)
        show(f"The runs are in {self._folder}")
        if statuses != {"finished"}:
            show(f"To go on, repeat the command with dir={self._folder} resume=auto", sys.stderr)
        if self._stop and statuses != {"finished"}:
            return self._stop.exit_status
        return 0 if statuses == {"finished"} else 1
