"""Many run folders, quickly: copies of one real run, with their settings and results edited."""

import functools
import json
import shutil
from pathlib import Path

import yaml

from rltrain.cli.main import main
from tests.helpers import QUICK


@functools.cache
def _real_run():
    folder = Path.cwd().parent / "stored run"  # beside the tests' own folders
    assert main(["env=CartPole-v1", *QUICK, "eval.every=32", f"dir={folder}"]) == 0
    return folder


def stored_run(path, score=1.0, *, settings=None, without=(), final=None, info=None, seed=0):
    """`settings` and `without` take dotted keys; `final` and `info` update run.json."""
    path = Path(path)
    shutil.copytree(_real_run(), path, ignore=shutil.ignore_patterns("*.png"))
    config = yaml.load((path / "config.yaml").read_text(encoding="utf-8"), yaml.CSafeLoader)
    for key, value in {"seed": seed, **(settings or {}), **dict.fromkeys(without)}.items():
        *sections, name = key.split(".")
        section = functools.reduce(dict.__getitem__, sections, config)
        section[name] = value
        if key in without:
            del section[name]
    text = yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False)
    (path / "config.yaml").write_text(text, encoding="utf-8")
    recorded = json.loads((path / "run.json").read_text(encoding="utf-8"))
    recorded["final_evaluation"] |= {"return_mean": score, **(final or {})}
    (path / "run.json").write_text(json.dumps(recorded | (info or {})), encoding="utf-8")
    return path


def stored_group(folder, scores, **options):
    return [
        stored_run(Path(folder, f"seed={seed}"), score, seed=seed, **options)
        for seed, score in enumerate(scores)
    ]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
