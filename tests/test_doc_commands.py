"""Every command in the docs' shell blocks, run in its page's order at small step counts."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from itertools import takewhile
from pathlib import Path

import pytest

from tests.cli.sweeps.helpers import mock_slurm, on_ray
from tests.helpers import ROOT, info

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHRUNK = (
    *("env.num_envs=2", "algo.rollout_steps=8", "algo.batch_size=16", "device.compile=false"),
    *("eval.episodes=1", "eval.final_episodes=1", "eval.length_cap=5"),
)
FEWER = {
    "range(10)": "range(2)",
    "1,2,3,4,5": "1,2,3,4",
    "trials=40": "trials=2",
    "trials=60": "trials=3",
    "episodes=200": "episodes=2",
    "episodes=400": "episodes=2",
    "eval.every=2000": "eval.every=16",
}
EXTRAS = {
    "data/": "minari",
    "Hopper": "mujoco",
    "rltrain export(?!.*pt2)": "onnxruntime",
    "video": "av",
    "optuna|rltrain tune": "optuna",
    "mlflow": "mlflow",
    "wandb": "wandb",
    "mpe/|classic/": "pettingzoo",
    "flappy": "flappy_bird_gymnasium",
    "rltrain import": "stable_baselines3",
    "submitit": "submitit",
    "launcher=ray": "ray",
    "mujoco_playground:": "mujoco_playground",
}
SETTING_UP = "python3 -m venv .venv", ". .venv/bin/activate", "scripts/check"  # .ci/run runs these
# These measure for up to hours, so they only start, and train nothing.
MEASURING = dict.fromkeys(
    ["benchmark.py", "benchmark_rsl_rl.py", "defaults.py", "gpu_report.py"], "--help"
)
MEASURING["reproduce.py"] = "--report"
# What the pages take for granted. Any other run is one of the maze.
ASSUMED_RUNS = {
    "runs/pendulum": ["env=Pendulum-v1"],
    "runs/sweep": [
        f"env=Pendulum-v1 preset=none {words}"
        for words in ("algo=ppo", "algo=sac algo.lr=1e-4", "algo=sac algo.lr=1e-3")
    ],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    text = "".join(block for block in blocks(page, "sh") if not block.startswith("#!"))
    typed = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [*text.replace("\\\n", "").replace(" && ", "\n").splitlines(), *typed]


def shrunk(line):
    for many, few in FEWER.items():
        line = line.replace(many, few)
    line = re.sub(r"(?<= )steps=(\S+)", lambda steps: f"steps={float(steps[1]) // 1000:.0f}", line)
    words = shlex.split(line, comments=True)
    command = words[words.index("rltrain") + 1]
    if command in ("eval", "record"):
        return [*words, "length_cap=5"]
    if command == "tune":
        words += "trials=2", "reruns=1", "rerun_seeds=1"
    elif command.isalpha():
        return words
    without_an_env = ["eval.episodes=0"] * ("eval.episodes=0" in words)
    whole = ["eval.length_cap=2000"] * ("flappy" in line)  # a cut episode reports no score
    return [*words, *SHRUNK, *whole, *without_an_env, *["steps=32"] * (" steps=" not in line)]


@pytest.fixture
def example_files(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)  # a tracker stays on this machine
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path("wandb-home").absolute()))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for name, code in re.findall(r"In `([\w./]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code, encoding="utf-8")
    Path("wide.yaml").write_text("env: CartPole-v1\nnetwork.hidden: [32]")
    Path("deep.yaml").write_text("env: CartPole-v1\nnetwork.hidden: [8, 8, 8]")
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def make_what_is_assumed(cli, line):
    for run in re.findall(r"(?: | [A-Z]\w*=)(runs/\w+)", line):
        if not Path(run).exists():
            runs = ASSUMED_RUNS.get(run, [f"env=./maze.py:Maze label={run}"])
            whole = "eval.length_cap=200"  # a cut episode reports no success
            for number, words in enumerate(runs):
                folder = run if len(runs) == 1 else f"{run}/{number}"
                cli(*words.split(), *SHRUNK, whole, "steps=32", f"dir={folder}")
    if " model.zip" in line:
        from stable_baselines3 import PPO

        PPO("MlpPolicy", "CartPole-v1", device="cpu").save("model.zip")


def run_rltrain(cli, monkeypatch, words):
    words = [found for word in words for found in expanded(word)]
    if "hydra/launcher=submitit_slurm" in words:
        scripts = mock_slurm(monkeypatch)
        assert "could not submit" in cli(*words, expect=1).err
        assert "#SBATCH --array" in scripts.read_text()
    elif "hydra/launcher=ray" in words:
        here = [word.replace("=/shared/", "=shared/") for word in words if ".address=" not in word]
        result = on_ray(*here)
        assert result.status == 0, result.err
    else:
        cli(*words)


def expanded(word):
    return sorted(map(str, Path().glob(word))) if "*" in word else [word]


def run_script(path, *words):
    harmless = MEASURING.get(Path(path).name)
    command = [sys.executable, ROOT / path, *words, *filter(None, [harmless])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    assert done.returncode == (harmless == "--report"), done.stderr  # no row has met its goal


def check_extras(line):
    if line == "pip install flappy-bird-gymnasium":  # somebody else's env
        return
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    named = re.match(r'pip install (?:-e )?(?:\.$|"\.\[(.*?)\]")', line)
    assert named, line
    assert set(re.findall(r"\w+", named[1] or "")) <= project["optional-dependencies"].keys()


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_run(cli, monkeypatch, page):
    for line in commands(page):
        if line.startswith("pip "):
            check_extras(line)
            continue
        if line.startswith("python scripts/"):
            run_script(*shlex.split(line, comments=True)[1:])
            continue
        if line in SETTING_UP:
            continue
        for pattern, package in EXTRAS.items():
            if re.search(pattern, line.partition(" #")[0]):
                pytest.importorskip(package)
        make_what_is_assumed(cli, line)
        words = shrunk(line)
        variables = list(takewhile(lambda word: "=" in word, words))
        program, *words = words[len(variables) :]
        with monkeypatch.context() as patch:
            for variable in variables:
                patch.setenv(*variable.split("=", 1))
            if program == "torchrun":
                subprocess.run([sys.executable, "-m", "torch.distributed.run", *words], check=True)
            else:
                assert program == "rltrain", line
                run_rltrain(cli, patch, words)


@pytest.mark.posix("runs a bash script")
def test_the_sbatch_script_requeues_a_run_until_it_has_finished():
    pytest.importorskip("mujoco")
    (script,) = (each for each in blocks(ROOT / "docs" / "sweeps.md", "sh") if each[:2] == "#!")
    python, shrinking = shlex.quote(sys.executable), shlex.join([*SHRUNK, "steps=32"])
    mocks = (
        f'srun() {{ {python} -m "$@" {shrinking} $LIMIT; }}\n'
        'scontrol() { echo "$@" >> requeued; }\n'
    )
    job = os.environ | {"SLURM_ARRAY_TASK_ID": "3", "SLURM_JOB_ID": "7"}
    for limit, status in (("time_limit=1s", 75), ("", 0)):
        done = subprocess.run(
            ["bash", "-c", mocks + script], env=job | {"LIMIT": limit}, check=False
        )
        assert done.returncode == status
    assert Path("requeued").read_text() == "requeue 7\n"
    assert info("runs/hopper/seed=3")["status"] == "finished"
