import json

from tests.helpers import ROOT

OWN = ROOT / "tests" / "controllers" / "own.py"
PENDULUM = "env=Pendulum-v1", "env.max_episode_steps=9"
WORKSHOP = f"env={ROOT / 'tests' / 'spaces' / 'nested_envs.py'}:Workshop"


def own(name):
    return f"{OWN}:{name}"


def scores(cli, *words):
    return json.loads(cli("eval", *words, "--json").out)
