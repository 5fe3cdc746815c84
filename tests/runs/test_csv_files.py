from pathlib import Path

import pytest

from rltrain.runs.csv_files import read_numbers
from rltrain.runs.csv_log import CsvLog
from tests.helpers import rows

PATH = Path("metrics.csv")


@pytest.fixture
def log():
    log = CsvLog(PATH)
    log.open(0, pytest.fail)
    yield log
    log.close()


def test_a_late_column_keeps_earlier_rows_and_survives_a_resume(log):
    log.append([{"step": 1}])
    log.append([{"step": 2, "cost": -0.5}])
    resumed = CsvLog(PATH)
    resumed.written = log.written
    log.append([{"step": 3}])
    log.close()
    with PATH.open("a") as file:
        file.write("4,0.")  # cut off by a kill
    resumed.open(2, pytest.fail)
    resumed.append([{"step": 5}])
    resumed.close()
    assert PATH.read_text() == "step,time,cost\n1,,\n2,,-0.5\n5,,\n"


def test_text_stays_text(log):
    log.append([{"step": 1, "note": 'é, "a"\nb'}, {"step": 2, "note": "=1+1"}])
    log.append([{"step": 3, "note": "c\rd", "@new": 1}])
    assert [row["note"] for row in rows(PATH)] == ['é, "a"\nb', "'=1+1", "c\nd"]
    assert list(rows(PATH)[0]) == ["step", "time", "note", "'@new"]


@pytest.mark.parametrize(("ending", "last"), [(b"5", []), (b"5,12", [[12, 5]])])
def test_numbers_skip_gaps_and_a_last_row_only_if_it_is_cut_short(ending, last):
    text = b'\xef\xbb\xbfstep,"a,b"\r\n1,\r\n2,"0.5"\r\n3,nan\r\n\r\n4,7\r\n'
    PATH.write_bytes(text + ending)
    assert read_numbers(PATH, ["a,b", "step"]).tolist() == [[0.5, 2], [7, 4], *last]
