"""`resume`, `compare` and `ls`, after another program has saved a run's files."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import ROOT, column, info, rows
from tests.resaving import HARMLESS, LOSSY, UNREADABLE, cells
from tests.stored_runs import stored_run

CSV_FILES = "metrics.csv", "episodes.csv", "eval.csv"


@pytest.fixture(params=["today", "0.1.0"])
def run(request, no_comparison_figures):
    if request.param == "today":
        return stored_run("run")
    return Path(shutil.copytree(ROOT / "tests/fixtures/format-1/ppo-lstm", "run"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def resave(path, way):
    path.write_bytes(way(path.read_bytes()))


def test_resume_refuses_semicolons_untouched_and_its_way_out_works(cli, run):
    resave(run / "metrics.csv", UNREADABLE["semicolons"][0])
    before, end = contents(run), info(run)["step"] + 32
    error = cli("resume", "run", f"steps={end}", expect=2).err
    assert "metrics.csv has semicolons" in error
    assert contents(run) == before
    (run / "metrics.csv").rename("mine.csv")
    assert "metrics.csv was gone" in cli("resume", "run", f"steps={end}").err
    assert column(run / "metrics.csv", "step") == [end]
    assert "metrics.csv was gone, and so lacks its first" in cli("compare", "run").err


def test_resume_goes_on_from_sorted_rows(cli, run):
    original = {name: rows(run / name) for name in CSV_FILES}
    for name in CSV_FILES:
        resave(run / name, HARMLESS["sorted"])
    cli("resume", "run", "steps=128")
    for name, earlier in original.items():
        assert rows(run / name)[: len(earlier)] == earlier
        assert rows((run / name).with_suffix(".edited.csv")) == earlier[::-1]


@pytest.mark.parametrize(
    ("file", "metric"), [("eval.csv", "return"), ("metrics.csv", "train/value_loss")]
)
def test_compare_gives_the_same_result_or_the_true_cause(cli, run, file, metric):
    def compare(way, expect=0):
        (run / file).write_bytes(way(original))
        result = cli("compare", "run", f"metric={metric}", "out=out", "--json", expect=expect)
        assert "under two evaluations" not in result.err
        assert (run / file).read_bytes() == way(original)
        return result, rows("out/curves.csv")

    original = (run / file).read_bytes()
    expected, curves = compare(bytes)
    for way in HARMLESS.values():
        result, same_curves = compare(way)
        assert (result.out, same_curves) == (expected.out, curves)
    no_score = 0 if metric == "return" else 2
    for way, cause in UNREADABLE.values():
        notes = compare(way, no_score)[0].err
        assert cause in notes
        assert str(run / file) in notes
    for name in ("emptied", "header only"):
        assert str(run / file) in compare(LOSSY[name][0], no_score)[0].err
    cut = compare(lambda text: text[: text.rindex(b"\n", 0, -1) + 5], no_score)
    assert str(run / file) in cut[0].err
    gap = cells(lambda rows: [rows[0], [rows[1][0], *["nan"] * len(rows[1][1:])], *rows[2:]])
    assert str(run / file) in compare(gap)[0].err
    if "records" in info(run):
        assert "rounded" in compare(LOSSY["rounded"][0])[0].err


def test_ls_shows_the_step_of_a_live_run_whatever_its_file_holds(cli, monkeypatch):
    run = stored_run("run", info={"status": "running", "step": 32})
    monkeypatch.setattr("rltrain.runs.folder.RunFolder.is_claimed", lambda _: True)
    original = (run / "metrics.csv").read_bytes()
    ways = [(way, 96) for way in HARMLESS.values()] + [(UNREADABLE["utf-16"][0], 32)]
    for way, step in ways:
        (run / "metrics.csv").write_bytes(way(original))
        assert json.loads(cli("ls", "run", "--json").out)[0]["step"] == step


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:90], lambda text: text.replace(b'"resumes"', b'"x"'), None],
    ids=["cut", "edited", "gone"],
)
def test_a_damaged_run_json_is_written_again(cli, run, damage):
    before, file = info(run), run / "run.json"
    resave(file, damage) if damage else file.unlink()
    theirs = damage and file.read_bytes()
    assert "written again from the checkpoint" in cli("resume", "run", "steps=128").err
    assert not damage or (run / "run.damaged.json").read_bytes() == theirs
    after, has_copy = info(run), "records" in before
    assert (after["status"], after["step"]) == ("finished", 128)
    assert after["resumes"][0]["exact"] == has_copy
    assert after.get("started") == (before["started"] if has_copy else None)


def test_a_damaged_run_json_stops_no_evaluation_and_ls_gives_the_remedy(cli):
    (stored_run("run") / "run.json").write_bytes(b"")
    assert json.loads(cli("eval", "run", "episodes=2", "--json").out)["episodes"] == 2
    assert "rltrain resume writes it again" in cli("ls", "run").err
    shutil.rmtree("run/checkpoints")
    assert "no whole checkpoint" in cli("resume", "run", expect=2).err
