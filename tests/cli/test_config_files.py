from pathlib import Path

import pytest
import yaml

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def shown(cli, data):
    Path("my file.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
    return yaml.safe_load(cli("my file.yaml", "--cfg", "job").out)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(cli, encoding):
    text = "algo: ppo\r\nenv: CartPole-v1\r\nsteps: 1e6\r\nlabel: été\r\n"
    config = shown(cli, text.encode(encoding))
    assert (config["steps"], config["label"]) == (1_000_000, "été")


@pytest.mark.parametrize(
    "text",
    [
        "env: Pendulum-v1\nalgo:\n  name: sac\n  critic.count: 5\n",
        "env: Pendulum-v1\nalgo: sac\nalgo.critic: {count: 5}\neval:\nnetwork:\n",
        "---\nenv:\n  id: Pendulum-v1\n  kwargs:\nalgo: {<<: {name: sac}, critic.count: 5}\n...\n",
        '{"env": "Pendulum-v1", "algo": {"name": "sac", "critic": {"count": 5}}}',
    ],
)
def test_one_config_has_many_spellings(cli, text):
    plain = "env: Pendulum-v1\nalgo: {name: sac, critic: {count: 5}}"
    assert shown(cli, text) == shown(cli, plain)


MISTAKES = [
    ("a: 1\n b: [", "my.yaml: line 2"),
    ("- 1", "keys and values"),
    ("seed=1", "keys and values"),
    ("a: 1\na: 2", "line 2: while constructing a mapping (line 1), found duplicate key a"),
    ("algo:\n\tlr: 1", "Indent with spaces"),
    ("label: \xe9t\xe9", "Save it as UTF-8"),
    ("algo.lr: 1\nalgo: {lr: 2}", "sets lr twice"),
    ("seed: 1\nalgo: [ppo, sac]", "line 2: algo takes one name"),
    ("defaults: [config]", "line 1: A config file has no defaults list"),
    ("seed: 1\nalgo: pop", "line 2: Unknown algo pop"),
    ("algo:\n  lr: 0.1\n  gama: 0.9", "line 3: Unknown key algo.gama"),
    ("algo:\n  learning_rate: 0.1", "line 2: algo.learning_rate is Stable-Baselines3's"),
    ("seed: 1\nsteps: 1,000", "line 2: steps=1,000 should be a whole number"),
    ("network:\n  hidden: [64, 0]", "line 2: network.hidden.1=0"),
    ("env:\n  kwargs: {gravity: 1}", "line 2: CartPole-v1 takes no env.kwargs.gravity"),
    ("steps: ${nothing}", "line 1"),
    ("#" * 300_000, "limit of 256 KB"),
    (BOMB, "limit of 20,000 values"),
    ("a: &a [*a]", "stands inside itself"),
    ("a: " + "[" * 5_000, "limit of 20 levels"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_mistake_gets_the_file_and_the_place(cli, text, message):
    Path("my.yaml").write_text(text, encoding="latin-1")
    error = cli("my.yaml", "env=CartPole-v1", expect=2).err
    assert "my.yaml" in error
    assert message in error
    assert list(Path().iterdir()) == [Path("my.yaml")]


def test_the_blame_goes_where_the_value_came_from(cli):
    Path("good.yaml").write_text("env: CartPole-v1\nalgo.gamma: 0.9")
    Path("bad.yaml").write_text("env: CartPole-v1\nalgo.gamma: 9")
    assert "good.yaml" not in cli("good.yaml", "algo.gamma=9", expect=2).err
    assert "bad.yaml, line 2: algo.gamma=9" in cli("-m", "good.yaml", "bad.yaml", expect=2).err
