"""A run's CSV file, after a kill or after another program has saved it."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrain.errors import BadInput
from rltrain.runs.csv_log import CsvLog, Written
from tests.helpers import rows
from tests.resaving import HARMLESS, LOSSY, UNREADABLE

PATH, COPY = Path("metrics.csv"), Path("metrics.edited.csv")
ROWS = [
    {"step": 32, "time": 0.5, "train/loss": -1 / 3},
    {"step": 64, "time": 1.0, "train/loss": 2e-7, "eval/return": 10.0},
    {"step": 96, "time": 1.5, "train/loss": 0.25},
]
NEXT = {"step": 128, "time": 2.0, "final/return": 7.5}
WHOLE = (
    b"step,time,train/loss,eval/return,final/return\n32,0.5,-0.3333333333333333,,\n"
    b"64,1.0,2e-07,10.0,\n96,1.5,0.25,,\n128,2.0,,,7.5\n"
)
KNOWLEDGE = pytest.mark.parametrize("released", [False, True], ids=["today", "0.1.0"])


@pytest.fixture
def live():
    file = CsvLog(PATH)
    file.notices = []
    file.open(0, file.notices.append)
    for row in ROWS:
        file.append([row])
    yield file
    file.close()


def resume(written, released=False, step=96, path=PATH, more=(NEXT,)):
    """Go on as a resume does, and return the notices."""
    file, notices = CsvLog(path), []
    file.written = Written(written.rows) if released else written
    file.check(step)
    file.open(step, notices.append)
    file.append(more)
    file.close()
    return " ".join(notices)


def resave(way):
    PATH.write_bytes(changed := way(PATH.read_bytes()))
    return changed


@KNOWLEDGE
@pytest.mark.parametrize("way", HARMLESS)
def test_a_file_that_keeps_its_values_is_restored_and_the_users_is_kept(live, way, released):
    theirs = resave(HARMLESS[way])
    assert "kept as metrics.edited.csv" in resume(live.written, released)
    assert COPY.read_bytes() == theirs
    assert rows(PATH) == rows_of(WHOLE)
    assert released or PATH.read_bytes() == WHOLE


def rows_of(text):
    Path("expected.csv").write_bytes(text)
    return rows("expected.csv")


@KNOWLEDGE
@pytest.mark.parametrize("way", UNREADABLE)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(live, way, released):
    change, cause = UNREADABLE[way]
    theirs = resave(change)
    with pytest.raises(BadInput, match=f"(?s)metrics.csv.*{cause}.*move it away"):
        resume(live.written, released)
    assert PATH.read_bytes() == theirs


@KNOWLEDGE
@pytest.mark.parametrize("way", LOSSY)
def test_a_loss_is_named(live, way, released):
    change, cause = LOSSY[way]
    theirs = resave(change)
    notices = resume(live.written, released)
    if released and way == "rounded":  # nothing can tell, and nothing is overwritten
        assert rows(PATH)[0]["train/loss"] == "-0.3333"
    else:
        assert cause in notices
        assert not theirs or COPY.read_bytes() == theirs
    assert rows(PATH)[-1]["final/return"] == "7.5"


def test_a_column_that_no_run_writes_is_noticed_without_a_checksum(live):
    resave(lambda text: text.replace(b"train/loss", b"Loss"))
    assert "was changed outside the run" in resume(live.written, released=True)


def test_a_users_note_in_the_last_row_is_kept_and_so_is_an_earlier_copy(live):
    COPY.write_text("earlier")
    lines = PATH.read_text().splitlines()
    PATH.write_text("".join(map("{},{}\n".format, lines, ["note", "", "", "good"])))
    resume(live.written)
    assert rows("metrics.edited-2.csv")[-1]["note"] == "good"
    assert (PATH.read_bytes(), COPY.read_text()) == (WHOLE, "earlier")


@KNOWLEDGE
@pytest.mark.parametrize("later", [[], [{"step": 96, "time": 2}], [NEXT]])
@pytest.mark.parametrize("cut", [b"", b"16", b"160,2.", b"\0\0\0"])
def test_what_a_kill_leaves_is_dropped_without_a_word(live, later, cut, released):
    written = live.written
    live.append(later)
    resave(lambda text: text + cut)
    assert not resume(written, released)
    assert (PATH.read_bytes(), COPY.exists()) == (WHOLE, False)


@pytest.mark.parametrize("way", [*HARMLESS, *UNREADABLE])
def test_a_save_during_training_stops_nothing_and_is_kept(live, way):
    theirs = resave(HARMLESS.get(way) or UNREADABLE[way][0])
    live.append([NEXT])
    assert COPY.read_bytes() == theirs
    if PATH.read_bytes() != WHOLE:
        assert way in UNREADABLE
        assert "lacks its first 3 rows" in live.written.flaw
        assert [row["step"] for row in rows(PATH)] == ["128"]


@pytest.mark.posix("reads a file that was deleted")
def test_a_file_that_is_deleted_during_training_comes_back(live):
    PATH.unlink()
    live.append([NEXT])
    assert PATH.read_bytes() == WHOLE


@given(st.lists(st.text(' ,;"\r\n\t\0\ufeff=-1é', max_size=6), min_size=2, max_size=2))
def test_any_text_of_an_env_passes_for_the_runs_own(tmp_path_factory, notes):
    file = CsvLog(path := tmp_path_factory.mktemp("text") / "episodes.csv")
    file.open(0, print)
    episode = {"step": 1, "env": 0, "return": -1.0, "length": 1, "note": notes[0]}
    file.append([episode])
    written, before = file.written, path.read_bytes()
    file.append([episode | {"step": 2, "note": notes[1], "late": 1}])
    file.close()
    assert not resume(written, step=1, path=path, more=[])
    assert path.read_bytes() == before
