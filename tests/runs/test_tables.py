from pathlib import Path

import pytest

from rltrain.runs.csv_files import Table, read_numbers
from tests.helpers import rows


@pytest.fixture
def table():
    table = Table(Path("table.csv"), ["step"])
    table.rewind(0)
    return table


def test_a_late_column_keeps_earlier_rows_and_survives_a_rewind(table):
    table.append([{"step": 1}])
    table.append([{"step": 2, "cost": -0.5}, {"step": 3}])
    with table.path.open("a") as file:
        file.write("4,0.")  # cut off by a kill
    reopened = Table(table.path, ["step"])
    reopened.rewind(2)
    reopened.append([{"step": 5}])
    assert table.path.read_text() == "step,cost\n1,\n2,-0.5\n5,\n"


def test_text_stays_text(table):
    table.append([{"step": 1, "note": 'é, "a"\nb'}, {"step": 2, "note": "=1+1"}])
    table.append([{"step": 3, "note": "c\rd", "@new": 1}])
    assert [row["note"] for row in rows(table.path)] == ['é, "a"\nb', "'=1+1", "c\nd"]
    assert list(rows(table.path)[0]) == ["step", "note", "'@new"]


@pytest.mark.parametrize(("ending", "last"), [(b"5", []), (b"5,12", [[12, 5]])])
def test_numbers_skip_gaps_and_a_last_row_only_if_it_is_cut_short(table, ending, last):
    text = b'\xef\xbb\xbfstep,"a,b"\r\n1,\r\n2,"0.5"\r\n3,nan\r\n\r\n4,7\r\n'
    table.path.write_bytes(text + ending)
    assert read_numbers(table.path, ["a,b", "step"]).tolist() == [[0.5, 2], [7, 4], *last]
