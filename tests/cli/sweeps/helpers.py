from pathlib import Path

from tests.helpers import QUICK

WITNESS = f"env={Path(__file__).with_name('envs.py')}:Witness"
SWEEP = "-m", WITNESS, *QUICK, "steps=32", "device.compile=false", "dir=sweep"
TUNE = "tune", *SWEEP[1:]


def jobs(folder="sweep"):
    return sorted(path.parent.name for path in Path(folder).glob("*/run.json"))


def pids():
    return [int(path.name) for path in Path("pids").glob("*")]


def statuses(result):
    """The closing table's second column."""
    lines = result.out.splitlines()
    heading = next((line for line in lines if line.startswith("job ")), None)
    assert heading, result.err
    column = slice(heading.index("status"), heading.index("status") + len("not started"))
    return [
        line[column].strip()
        for line in lines
        if "seed=" in line[: column.start] and line[column.start - 2 : column.start] == "  "
    ]


def study(folder="sweep", name="rltrain"):
    """A search's study, opened as the docs say."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    storage = JournalStorage(JournalFileBackend(f"{folder}/study.log"))
    return optuna.load_study(study_name=name, storage=storage)
