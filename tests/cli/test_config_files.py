from pathlib import Path

import pytest
import yaml

from rltrain.runs.folder import config_text
from tests.helpers import compose

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))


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
    ("```yaml\nseed: 1\n```", "Remove the Markdown fence"),
    ("label:\xc2\xa0a\nseed: 1", "Replace the non-breaking spaces"),  # UTF-8, spelled in Latin-1
    ("env.kwargs.config:\n  lanes:\xc2\xa03", "has a non-breaking space"),
    ("seed: 1\n\xc2\xa0steps: 1", "Indent with plain spaces"),
    ("label: \xe9t\xe9", "Save it as UTF-8"),
    ("algo.lr: 1\nalgo: {lr: 2}", "sets lr twice"),
    ("seed: 1\nalgo: [ppo, sac]", "line 2: algo takes one name"),
    ("defaults: [config]", "line 1: A config file has no defaults list"),
    ("seed: 1\nalgo: pop", "line 2: Unknown algo pop"),
    ("algo:\n  lr: 0.1\n  gama: 0.9", "line 3: Unknown key algo.gama"),
    ("algo:\n  learning_rate: 0.1", "line 2: algo.learning_rate is Stable-Baselines3's"),
    ("seed: 1\nsteps: 1,000", "line 2: YAML reads steps: 1,000 as text"),
    ("seed: 1\nsteps: 1.5", "line 2: steps=1.5 should be a whole number"),
    ("seed: 1\nlabel: ${", "line 2: Cannot use label"),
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


MISREAD = {
    "(50, 100)": "Write a list in [brackets]",
    "[(1, 2), (3, 4)]": "Write a list in [brackets]",
    "None": "Write null",
    "12:30": 'write "12:30"',
    "0123": "Drop the leading 0",
    "0,5": "Write a number as 0.5",
    "np.inf": "Write .inf",
    "-.5": "Put a 0 before the point",
    "\u201chuman\u201d": "Use plain quotes",
    "{size:9}": "Put a space after the colon",
    '"C:\\temp\\new"': "Use single quotes",
}


@pytest.mark.parametrize("value", MISREAD)
def test_a_value_that_yaml_would_misread_is_refused_with_its_spelling(cli, value):
    Path("own/env").mkdir(parents=True)
    for path, text in (("my.yaml", "env.kwargs"), ("own/env/Mine.yaml", "kwargs")):
        Path(path).write_text(f"{text}:\n  arg: {value}\n", encoding="utf-8")
    for words in (["my.yaml"], ["env=Mine", "-cd", "own"]):
        error = cli(*words, expect=2).err
        assert ".yaml, line 2: " in error
        assert "kwargs.arg" in error
        assert MISREAD[value] in error


def test_quoted_and_plain_values_are_read_as_written(cli):
    written = '{a: "(50, 100)", b: "None", c: "12:30", d: none, e: 07, f: 1e-3, g: 2024-01-02}'
    kwargs = shown(cli, f"label: None\nenv.kwargs: {written}")["env"]["kwargs"]
    assert list(map(str, kwargs.values())) == [
        *("(50, 100)", "None", "12:30", "none", "7", "0.001", "2024-01-02")
    ]


def test_a_word_that_yaml_takes_for_a_switch_gets_a_note(cli):
    Path("my.yaml").write_text("env.kwargs: {country: NO}\nalgo.normalize_obs: no")
    notes = cli("my.yaml", "--cfg", "job").err.splitlines()
    assert len(notes) == 1
    assert "env.kwargs.country: NO as false" in notes[0]


def test_the_command_line_and_stored_configs_read_such_values_as_text(cli):
    stored = compose("env=Any", "env.kwargs.limit=None", "env.kwargs.bounds='(50, 100)'").stored()
    for values in (stored, {key: stored[key] for key in stored if key != "config_version"}):
        kwargs = shown(cli, config_text(values))["env"]["kwargs"]
        assert kwargs == {"limit": "None", "bounds": "(50, 100)"}
