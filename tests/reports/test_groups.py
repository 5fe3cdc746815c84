from pathlib import Path

import pytest

from rltrain.config import migrations
from rltrain.config.nesting import leaves
from rltrain.reports.catalogue import find_runs
from rltrain.reports.groups import group_runs
from tests.helpers import compose
from tests.stored_runs import stored_run


def grouped(*runs):
    """The size of each group by its label, and the notes."""
    for seed, options in enumerate(runs):
        stored_run(f"runs/{seed}", seed=seed, **options)
    notes = []
    groups = group_runs(find_runs(Path("runs")), notes.append)
    return {group.label: len(group.runs) for group in groups}, "\n".join(notes)


def having(**settings):
    return {"settings": {key.replace("__", "."): value for key, value in settings.items()}}


def test_what_does_not_bear_on_learning_splits_nothing():
    incidental = {
        **{"dir": "x", "time_limit": "3h", "jobs": 4, "preset": "ppo/x", "log.every": 7},
        **{"checkpoint.keep": 9, "device.threads": 3, "device.compile": True, "eval.every": 5},
        **{"eval.episodes": 1, "eval.video": True, "eval.video_seconds": 9, "env.workers": 2},
        **{"env.timeout": "5m", "env.replay_limit": 9, "eval.env.num_envs": 1, "init_from": None},
        "algo.entropy_weight": 0,  # stored as 0.0
    }
    real = dict(leaves(compose("env=CartPole-v1").stored()))
    assert incidental.keys() <= real.keys()
    assert grouped({}, {"settings": incidental}) == ({"ppo": 2}, "")


@pytest.mark.parametrize(
    ("key", "value", "label"),
    [
        ("algo.lr", {"start": 0.1, "end": 0.0}, "algo.lr={end:0,start:0.1}"),
        ("network.hidden", [8, 8], "network.hidden=[8,8]"),
        ("env.kwargs.seed", 3, "env.kwargs.seed=3"),
        ("eval.deterministic", False, "eval.deterministic=false"),
        ("device.precision", "bf16", "device.precision=bf16"),
        ("algo.constraint.kp", 1, "algo.constraint.kp=1"),
    ],
)
def test_any_other_setting_splits_and_names(key, value, label):
    sizes, _ = grouped({}, {}, {"settings": {key: value}})
    assert sizes.pop(label) == 1
    assert list(sizes.values()) == [2]


def test_an_older_run_has_the_old_behaviour_for_a_key_that_it_lacks(monkeypatch):
    monkeypatch.setitem(migrations.ADDED_KEYS, "algo.gae_lambda", 0.5)  # the default is 0.95
    older = {"without": ["config_version", "algo.gae_lambda", "env.nested_kwargs"]}
    sizes, _ = grouped(older, {}, having(algo__gae_lambda=0.5))
    assert sizes == {"algo.gae_lambda=0.95": 1, "algo.gae_lambda=0.5": 2}


def test_algorithms_are_named_without_the_keys_that_come_with_them():
    own = having(algo__name="mine", algo__tau=0.1)
    runs = {}, having(algo__name="mine", algo__tau=0.2), own
    assert set(grouped(*runs)[0]) == {"ppo", "mine, algo.tau=0.1", "mine, algo.tau=0.2"}


def test_a_name_stays_short_when_much_differs():
    sizes, _ = grouped({}, having(steps=5, algo__lr=1, algo__gamma=0, algo__epochs=9))
    assert set(sizes) == {"steps=96, +3 more", "steps=5, +3 more"}


def test_one_label_over_two_settings_is_split_and_remarked():
    ours = having(label="ours")
    sizes, notes = grouped(ours, ours, having(label="ours", algo__lr=0.5), having(label="base"))
    assert sizes == {"ours (algo.lr=0.0003)": 2, "ours (algo.lr=0.5)": 1, "base": 1}
    assert "differ in algo.lr" in notes


def test_a_label_that_reads_like_a_made_name_keeps_its_own_group():
    assert grouped({}, having(label="ppo"))[0] == {"ppo #2": 1, "ppo": 1}


def test_each_seed_may_start_from_its_own_earlier_run():
    starts = "a/seed=0", "a/seed=1", "b/seed=2"
    sizes, _ = grouped(*(having(init_from=start) for start in starts))
    assert sizes == {"init_from=a/seed=*": 2, "init_from=b/seed=*": 1}


def test_an_env_file_is_known_by_its_contents():
    def env(path, digest):
        files = [{"path": path, "sha256": digest}]
        return having(env__id=f"{path}:Maze") | {"info": {"env_files": files}}

    files = ("/a.py", "1"), ("/copy.py", "1"), ("/a.py", "edited"), ("/b.py", "2")
    sizes, notes = grouped(*(env(*file) for file in files))
    assert sizes == {"env.id=/a.py:Maze": 3, "env.id=/b.py:Maze": 1}
    assert "was edited between the runs" in notes


def test_a_setting_changed_in_a_resume_is_remarked():
    changes = {"algo.lr": [1, 2], "steps": [1, 2], "log.every": [1, 2]}
    assert (
        "changed algo.lr in a resume" in grouped({"info": {"resumes": [{"changes": changes}]}})[1]
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.0011290971871298712, 3.14159265e-05, 0.00025], ["0.00113", "3.14e-05", "0.00025"]),
        ([0.00112909718, 0.00113109718], ["0.001129", "0.001131"]),  # they have to stay apart
        ([0.99971234567, 0.9123456789, 0.9995], ["0.99971", "0.912", "0.9995"]),
        ([12345.678901, 1234567], ["12346", "1234567"]),
        ([{"start": 0.00123456789, "end": 0}, 1], ["{end:0,start:0.00123}", "1"]),
        (["runs/lr=0.00123456789/a", "v1.2345678"], ["runs/lr=0.00123456789/a", "v1.2345678"]),
    ],
)
def test_long_numbers_are_rounded_in_a_name(values, expected):
    sizes, _ = grouped(*(having(algo__lr=value) for value in values))
    assert list(sizes) == [f"algo.lr={text}" for text in expected]
