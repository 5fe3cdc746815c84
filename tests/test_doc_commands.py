"""Each page's commands, run in order at small step counts."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHRUNK = (
    *("env.num_envs=2", "algo.rollout_steps=8", "algo.batch_size=16", "device.compile=false"),
    *("eval.episodes=1", "eval.final_episodes=1", "eval.length_cap=5"),
)
FEWER = {"range(10)": "range(2)", "n_trials=40": "n_trials=2", "1,2,3,4,5": "1,2,3,4"}
OWN_TESTS = (
    "hydra/launcher=",
    "--config-dir my_configs",
)  # these need a cluster, or files of their own
EXTRAS = {
    "data/": "minari",
    "Hopper": "mujoco",
    "export": "onnxruntime",
    "video": "av",
    "optuna": "optuna",
    "mlflow": "mlflow",
}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").replace(" && ", "\n").splitlines()
    ours = [line for line in lines if line.startswith(("rltrain ", "torchrun "))]
    return [line for line in ours if not any(word in line for word in OWN_TESTS)]


def shrunk(line):
    for many, few in FEWER.items():
        line = line.replace(many, few)
    line = re.sub(r"\bsteps=(\S+)", lambda steps: f"steps={float(steps[1]) // 1000:.0f}", line)
    words = shlex.split(line, comments=True)
    command = words[words.index("rltrain") + 1]
    if command in ("eval", "record"):
        return [*words, "length_cap=5"]
    if command.isalpha():
        return words
    return [*words, *SHRUNK, *["steps=32"] * (" steps=" not in line)]


@pytest.fixture
def example_files(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for name, code in re.findall(r"In `(\w+\.py)`:\n\n```python\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(code, encoding="utf-8")
    Path("wide.yaml").write_text("env: CartPole-v1\nnetwork.hidden: [32]")
    Path("deep.yaml").write_text("env: CartPole-v1\nnetwork.hidden: [8, 8, 8]")


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name != "README.md"))
        for page in PAGES
        if commands(page)
    ],
)
def test_the_commands_run(cli, page):
    for line in commands(page):
        for word, package in EXTRAS.items():
            if word in line:
                pytest.importorskip(package)
        for run in re.findall(r" (runs/\w+)", line):  # one that the page takes for granted
            if not Path(run).exists():
                env = "Pendulum-v1" if "pendulum" in run else "./maze.py:Maze"
                whole = "eval.length_cap=200"  # a cut episode reports no success
                cli(f"env={env}", *SHRUNK, whole, "steps=32", f"label={run}", f"dir={run}")
        program, *words = shrunk(line)
        if program == "rltrain":
            cli(*words)
        else:
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *words], check=True)
