"""Brings a stored search up to date. Version 1 kept its trials in Optuna 2.10's `study.db`."""

import json
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Mapping, Set
from contextlib import closing
from pathlib import Path
from typing import Any

from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from rltrain.config.migrations import upgraded
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.runtime.storage import DamagedFile, replacing
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult
from rltrain.sweeps.tuning.journal import JOURNAL_FILE, Journal
from rltrain.sweeps.tuning.plan import SEARCH_VERSION
from rltrain.system.console import show


def stored_search(folder: SweepFolder, default: dict[str, Any], varied: Set[str]) -> dict[str, Any]:
    """The `search` entry of `sweep.json`, or an empty one.

    Version 1 stored no untuned default. A trial stands in for it, with the `varied` keys as in
    today's `default`.
    """
    entry = folder.read().get("search") or {}
    if entry.get("version", 1) > SEARCH_VERSION:
        raise BadInput(f"{folder.shown} holds a search of a newer version. Upgrade rltrain.")
    if "default" in entry:
        return entry | {"default": upgraded(entry["default"])}
    if entry and (trial := next(iter(folder.jobs().values()), None)):
        keys = UserOverrides([tuple(key.split(".")) for key in varied])
        return entry | {"default": keys.over(trial.values, default)}
    return entry


def upgrade_study(folder: SweepFolder, name: str, lower_leads: bool) -> None:
    """Write the journal, whole or not at all, from any `study.db`, which stays as it is.

    The few tables are read with plain SQL, because Optuna's own upgrade needs classes that its
    version 6 removes.
    """
    old, journal = folder.path / "study.db", folder.path / JOURNAL_FILE
    if journal.exists() or not old.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        # Opening it rolls back a write that a kill has cut short, for which it needs its -journal.
        for part in folder.path.glob(f"{old.name}*"):
            shutil.copyfile(part, Path(scratch, part.name))
        try:
            with closing(sqlite3.connect(Path(scratch, old.name))) as database:
                trials = _read_trials(database, folder.path, folder.jobs())
        except (sqlite3.Error, ValueError, KeyError) as error:
            raise DamagedFile(
                f"{old} cannot be read: {error}. Restore it, or start a new search in another dir."
            ) from None
        new = Journal(Path(scratch, journal.name), name)
        new.create(lower_leads)
        new.study().add_trials(trials)
        with replacing(journal) as file:
            file.write(new.path.read_bytes())
    show(f"Note: The trials in {old.name} go on in {journal.name}.", sys.stderr)


def _read_trials(
    database: sqlite3.Connection, folder: Path, jobs: Mapping[str, Job]
) -> list[FrozenTrial]:
    trials = []
    for trial_id, number, state, value in database.execute(
        "SELECT trial_id, number, state, value FROM trials "
        "LEFT JOIN trial_values USING (trial_id) ORDER BY number"
    ).fetchall():
        rows = database.execute(
            "SELECT param_name, distribution_json, param_value FROM trial_params "
            "WHERE trial_id = ? ORDER BY param_id",
            [trial_id],
        ).fetchall()
        # Version 1 searched over the seed too, if it had several.
        rows = [row for row in rows if row[0].lstrip("+") != "seed"]
        ranges = {key: _distribution(text) for key, text, _ in rows}
        params = {key: ranges[key].to_external_repr(inner) for key, _, inner in rows}
        runs = {
            n: job.values["seed"] for n, job in jobs.items() if n.startswith(f"trial={number},")
        }
        results = [JobResult.read(folder / name) for name in runs]
        notes = {
            "words": [f"{key}={each}" for key, each in params.items()],
            "runs": runs,
            "steps": sum(each.step or 0 for each in results),
            "cause": next((each.cause for each in results if state == "FAIL"), None),
        }
        trials.append(
            create_trial(
                state=TrialState[state],
                value=value if state == "COMPLETE" else None,
                params=params,
                distributions=ranges,
                user_attrs=notes,
            )
        )
    return trials


def _distribution(text: str) -> distributions.BaseDistribution:
    stored = json.loads(text)
    kind, fields = stored["name"], stored["attributes"]
    if kind == "CategoricalDistribution":
        return distributions.CategoricalDistribution(fields["choices"])
    low, high, log = fields["low"], fields["high"], "Log" in kind
    if kind.startswith("Int"):
        return distributions.IntDistribution(low, high, log, fields["step"])
    return distributions.FloatDistribution(low, high, log, fields.get("q"))
