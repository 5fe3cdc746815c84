"""Moves a search of rltrain 0.1.0, which Optuna 2.10 kept in `study.db`, into a journal."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from rltrain.runtime.storage import DamagedFile, replacing
from rltrain.sweeps.job import Job, JobResult
from rltrain.sweeps.tuning.journal import Journal

OLD_STUDY_FILE = "study.db"


def migrate(journal: Path, name: str, lower_leads: bool, jobs: Mapping[str, Job]) -> None:
    """Write `journal`, whole or not at all, from the old study beside it, which stays as it is.

    `jobs` are those in `sweep.json`. The few tables are read with plain SQL, because Optuna's
    own upgrade needs classes that its version 6 removes.
    """
    old = journal.with_name(OLD_STUDY_FILE)
    with tempfile.TemporaryDirectory() as scratch:
        # Opening it rolls back a write that a kill has cut short, for which it needs its -journal.
        for part in old.parent.glob(f"{OLD_STUDY_FILE}*"):
            shutil.copyfile(part, Path(scratch, part.name))
        try:
            with closing(sqlite3.connect(Path(scratch, old.name))) as database:
                trials = _read_trials(database, old.parent, jobs)
        except (sqlite3.Error, ValueError, KeyError) as error:
            raise DamagedFile(
                f"{old} cannot be read: {error}. Restore it, or start a new search in another dir."
            ) from None
        new = Journal(Path(scratch, journal.name), name)
        new.create(lower_leads)
        new.study().add_trials(trials)
        with replacing(journal) as file:
            file.write(new.path.read_bytes())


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
        # That release searched over the seed too, if it had several.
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
