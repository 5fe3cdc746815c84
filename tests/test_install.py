"""The package as users get it: built, and used away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.helpers import QUICK, ROOT, info


def test_the_wheel_holds_everything_and_trains_from_anywhere(tmp_path):
    for name in ("rltrain", "configs"):
        shutil.copytree(ROOT / name, f"source/{name}")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
    subprocess.run([*build, "-o", "dist", "source"], check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        shipped = set(wheel.namelist())
        wheel.extractall("site")
    modules = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("rltrain/**/*.py")}
    configs = {
        f"rltrain/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("configs/**/*.yaml")
    }
    assert modules | configs <= shipped

    Path("site/rltrain/configs/preset/ppo/CartPole-v1.yaml").rename(
        "site/rltrain/configs/preset/ppo/OnlyInTheWheel.yaml"
    )
    words = "env=CartPole-v1", *QUICK, "preset=ppo/OnlyInTheWheel", "dir=run"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "rltrain", *words], check=True, env=environment)
    assert info("run")["status"] == "finished"
