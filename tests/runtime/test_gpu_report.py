import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.helpers import ROOT


@pytest.fixture
def script():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "gpu_report.py")))


def test_the_report_holds_every_part_however_it_ends(script):
    passing = script.Part("One", ["-c", "print('12 µs')"], 60)
    failing = script.Part("Two", ["-c", "raise ValueError('why')"], 60)
    endless = script.Part("Three", ["-c", "import time; time.sleep(600)"], 0.1)
    assert script.write_report(Path("report.md"), {"gpu": "none"}, [passing])
    assert not script.write_report(Path("report.md"), {"gpu": "none"}, [endless, failing, passing])
    report = Path("report.md").read_text(encoding="utf-8")
    for text in ("- gpu: none", "Three: cut off", "Two: failed", "why", "One: passed", "12 µs"):
        assert text in report


def test_without_a_gpu_it_says_so_and_writes_nothing(script, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu_report.py"])
    with pytest.raises(SystemExit, match="2"):
        script.main()
    assert "finds no CUDA GPU" in capsys.readouterr().err
    assert not Path("gpu-report.md").exists()
