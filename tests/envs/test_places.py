"""Envs in packages and in the calling script, and envs that open relative paths."""

from pathlib import Path

import gymnasium as gym
import pytest

import rltrain
from tests.helpers import QUICK, column, info
from tests.trait_envs import Walk

SHOP = """
from tests.trait_envs import Walk
{}

class Shop(Walk):
    def pay(self):
        return {}
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("folder", "statement", "is_package"),
    [
        ("shop", "from .prices import PRICE", False),
        ("shop", "from . import PRICE", True),
        ("json/envs", "from ..prices import PRICE", True),
        ("my shop/envs", "from ..prices import PRICE", False),
    ],
)
def test_an_env_file_may_import_relatively(cli, folder, statement, is_package):
    top = folder.partition("/")[0]
    write(f"{top}/prices.py", f"PRICE = {len(statement)}")
    if is_package:
        write(f"{top}/__init__.py", "from .prices import PRICE")
    write(f"{folder}/env.py", SHOP.format(statement, "PRICE"))
    workers = f"env.workers={int(folder == 'json/envs')}"
    cli(f"env=./{folder}/env.py:Shop", *QUICK, workers, "dir=run")
    assert set(column("run/episodes.csv", "return")) == {5 * len(statement)}


def test_workers_get_an_id_and_a_callable_of_the_calling_script(monkeypatch):
    class Local(Walk):
        def pay(self):
            return 3.0

    monkeypatch.setitem(gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", Local))
    for env in ("Local-v0", Local):
        run = rltrain.train(*QUICK, "env.workers=1", env=env)
        assert run.info["resolved"]["workers"] == 1
        assert set(column(run.dir / "episodes.csv", "return")) == {15}


@pytest.mark.parametrize("env", ["./reads_prices.py:Shop", "reads_prices:Shop"])
def test_an_env_finds_its_files_from_another_folder(cli, monkeypatch, env):
    write("project/price.txt", "2")
    reading = "from pathlib import Path\nPath('price.txt').read_text()"
    write("project/reads_prices.py", SHOP.format(reading, "float(Path('price.txt').read_text())"))
    write("elsewhere/price.txt", "9")
    monkeypatch.chdir("project")
    cli(f"env={env}", *QUICK, "dir=../run")
    monkeypatch.chdir("../elsewhere")
    assert "The env runs in" in cli("resume", "../run", "steps=128").err
    assert set(column("../run/episodes.csv", "return")) == {10}
    assert info("../run")["resumes"][0]["changes"] == {"steps": [96, 128]}
    assert "return 10" in cli("eval", "../run", "episodes=1").out
    assert "return 45" in cli("eval", "../run", "episodes=1", "env.workdir=.").out
    assert Path.cwd().name == "elsewhere"
