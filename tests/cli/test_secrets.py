"""Searches the bytes of every file that a command writes for a made-up key."""

import json
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
import yaml

import rltrain
from rltrain.cli.hydra.composer import FILE_GROUP, Composer
from rltrain.cli.hydra.overrides import as_words
from rltrain.config.references import from_literal, resolved
from rltrain.config.secrets import hidden, hidden_in_words
from rltrain.reports.catalogue import find_runs
from rltrain.reports.groups import group_runs
from rltrain.runs.folder import config_text
from tests.helpers import QUICK, ROOT, compose, info, stored_config
from tests.secret_envs import KEY, Locked

FILE = ROOT / "tests" / "secret_envs.py"
MODULES = Path(__file__).with_name("secret_modules.py")
LOCKED = f"env={FILE}:Locked"
REFERENCE = "${oc.env:SIM_KEY}"
CONFIGS = {"config.yaml", "checkpoints"}  # which a resume needs whole
WORD = "swordfish"  # which only its name or its place gives away
TEXTS = (
    *("host=db password=X", "Server=db;Uid=me;Pwd=X", "https://X@host/x.git", "redis://:X@db"),
    *("Authorization: Bearer X", "Authorization: Basic X", "--api-key=X", "sim --token X -v"),
    *('{"api_key": "X"}', "--env=PASSWORD=X", "sim://db?key=X", "password=${oc.env:UNSET,X}"),
)
LIKE_KEYS = (
    *("3f9a-c27e", "MADE16upup", "sk-madeupmadeup", "0123456789abcdef0123456789abcdef"),
    *("123e4567-e89b-12d3-a456-426614174000", "MADEUPMADEUP7MADEUPX"),
)


@pytest.fixture(autouse=True)
def _variable(monkeypatch):
    monkeypatch.setenv("SIM_KEY", KEY)
    monkeypatch.setattr("rltrain.system.failures._stand_ins", {})


@pytest.fixture
def registered(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Locked-v0", "tests.secret_envs:Locked")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return "env=Locked-v0"


def holding(text=KEY):
    """The files that hold `text`, in their bytes or their paths. Checkpoints count as one."""
    found = set()
    for path in filter(Path.is_file, Path().rglob("*")):
        data = path.read_bytes() + str(path).encode()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                data += b"".join(map(archive.read, archive.namelist()))
        if text.encode() in data:
            found.add("checkpoints" if path.parent.name == "checkpoints" else path.name)
    return found


def everywhere(value):
    """Words that give `value` to an env, a task, a wrapper, a module and a tracker."""
    return (
        *(LOCKED, f"env.kwargs.api_key={value}", f"eval.env.kwargs={{api_key:{value}}}"),
        f"env.wrappers=[{{_target_:{FILE}:Metered,token:{value}}}]",
        f"network.encoders.obs={{_target_:{MODULES}:Pretrained,hf_token:{value}}}",
        f"log.to=[{{_target_:{FILE}:Dashboard,password:{value}}}]",
    )


@pytest.mark.parametrize(("value", "allowed"), [(REFERENCE, set()), (KEY, CONFIGS)])
def test_no_file_holds_it_and_every_command_still_works(cli, value, allowed):
    cli(*everywhere(value), *QUICK, "dir=run")
    cli("resume", "run", "steps=128")
    assert info("run")["resumes"][0]["exact"]
    cli("eval", "run", "episodes=1", "label=again", f"env.kwargs.api_key={value}")
    cli("eval", "run/best.pt", "episodes=1", "trust_code=true")
    cli("export", "run", "format=pt2", "trust_code=true")
    rltrain.load("run", trust_code=True).save("copy.pt")
    assert holding() == allowed
    shown = REFERENCE if value == REFERENCE else "<hidden>"
    config = json.loads(Path("run/dashboard.json").read_text(encoding="utf-8"))
    assert config["env"]["kwargs"]["api_key"] == shown
    assert holding(shown) >= {"last.pt", "best.pt", "copy.pt", "run.json"}


@pytest.mark.parametrize("source", ["env.kwargs.api_key", "log.to.0.password"])
def test_an_argument_that_repeats_it_is_hidden_too(cli, monkeypatch, source):
    tracker = f"log.to=[{{_target_:{FILE}:Dashboard,password:{KEY}}}]"
    given = tracker if source.startswith("log") else f"{source}={KEY}"
    words = f"env.kwargs.login=${{{source}}}", f"eval.env.kwargs.note=me:{KEY}"
    cli(LOCKED, *QUICK, given, *words, "dir=run")
    cli("resume", "run", "steps=128", f"eval.env.kwargs.note=you:{KEY}")
    cli("eval", "run/best.pt", "episodes=1", "trust_code=true")
    monkeypatch.setattr("rltrain.system.failures._stand_ins", {})  # as in a new process
    rltrain.load("run", trust_code=True).save("copy.pt")
    assert holding() == CONFIGS


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.kwargs", f"{{api_key: {KEY}}}"),
        ("eval.env", f"{{kwargs: {{login: {KEY}}}}}"),
        ("env.wrappers", f"[{{_target_: {FILE}:Metered, token: {KEY}}}]"),
    ],
)
def test_all_arguments_from_one_variable_are_refused(cli, monkeypatch, key, value):
    monkeypatch.setenv("ALL", value)
    Path("all.yaml").write_text(f"{key}: ${{oc.decode:${{oc.env:ALL}}}}", encoding="utf-8")
    shown = cli("all.yaml", LOCKED, *QUICK, "dir=run", expect=2).err
    assert f"All of {key} comes from a variable" in shown
    assert (KEY in shown, holding()) == (False, set())


def test_a_stored_config_reads_the_variable_again(cli, monkeypatch):
    cli(LOCKED, *QUICK, f"env.kwargs.login={REFERENCE}", "dir=run")
    assert stored_config("run")["env"]["kwargs"] == {"login": REFERENCE}
    monkeypatch.delenv("SIM_KEY")
    for words in (("resume", "run"), ("resume", "run", "steps=128"), ("eval", "run")):
        assert "SIM_KEY" in cli(*words, expect=2).err
    monkeypatch.setenv("SIM_KEY", "a-newer-made-up-key")
    monkeypatch.setenv("EXPECTED", "a-newer-made-up-key")
    cli("run/config.yaml", "env.kwargs.api_key=${env.kwargs.login}", "dir=again")
    assert holding("a-newer") == set()


def test_a_variable_that_is_no_secret_still_sets_runs_apart(cli, monkeypatch):
    words = LOCKED, *QUICK, "env.kwargs.pay=${oc.decode:${oc.env:PAY}}"
    for seed, pay in enumerate("112"):
        monkeypatch.setenv("PAY", pay)
        cli(*words, f"seed={seed}", f"dir=runs/{seed}")
    assert [info(f"runs/{seed}")["final_evaluation"]["return_mean"] for seed in (1, 2)] == [4, 8]
    runs = find_runs(Path("runs"))
    assert [len(group.runs) for group in group_runs(runs, print)] == [2, 1]
    assert "PAY, which the env reads, has changed" in cli("resume", "runs/0", "steps=128").err
    assert "has changed" not in cli("eval", "runs/2", "episodes=1").err


def test_a_resume_may_renew_a_key_or_put_a_reference_in_its_place(cli, monkeypatch):
    cli(LOCKED, *QUICK, f"env.kwargs={{api_key:{KEY},login:{KEY}}}", "dir=run")
    same = cli("resume", "run", "steps=128", f"env.kwargs.login={REFERENCE}")
    assert "has changed" not in same.err
    for name in ("SIM_KEY", "EXPECTED"):
        monkeypatch.setenv(name, "a-newer-made-up-key")
    renewed = cli("resume", "run", "steps=160", "env.kwargs.api_key=a-newer-made-up-key")
    assert "The secret in env.kwargs.api_key has changed" in renewed.err
    assert holding("a-newer") == CONFIGS


def test_a_resume_leaves_no_repeat_of_the_old_key_behind(cli):
    cli(LOCKED, *QUICK, f"env.kwargs={{api_key:{KEY},note:'me:{KEY}'}}", "dir=run")
    words = "resume", "run", "steps=128", f"env.kwargs.api_key={REFERENCE}"
    assert "env.kwargs.note repeats a secret" in cli(*words, expect=2).err
    cli(*words, f"env.kwargs.note=me:{REFERENCE}")
    assert holding() <= {"checkpoints"}


def test_a_lone_policy_reads_no_variable_without_trust(cli, registered):
    cli(registered, *QUICK, f"env.tasks=[{{kwargs:{{login:{REFERENCE}}}}}]", "dir=run")
    lone = "eval", shutil.copy("run/last.pt", "lone.pt"), "episodes=1"
    assert "trust_code" in cli(*lone, expect=2).err
    assert "trust_code" in cli(*lone, f"env.kwargs.api_key={REFERENCE}", expect=2).err
    cli(*lone, "trust_code=true")
    cli(*lone, f"env.kwargs.login={REFERENCE}")


def test_a_lone_policy_asks_for_the_key_that_it_lacks(cli, registered):
    cli(registered, *QUICK, f"env.kwargs.api_key={KEY}", "dir=run")
    lone = "eval", shutil.copy("run/last.pt", "lone.pt"), "episodes=1", "trust_code=true"
    assert "env.kwargs.api_key is a secret" in cli(*lone, expect=2).err
    cli(*lone, f"env.kwargs.api_key={KEY}")


@pytest.mark.parametrize(("value", "allowed"), [(REFERENCE, set()), (KEY, CONFIGS)])
def test_a_recorded_data_set_lacks_it(cli, registered, value, allowed):
    pytest.importorskip("minari")
    cli(registered, *QUICK, f"env.kwargs.api_key={value}", "dir=run")
    cli("record", "run", "out=data", "episodes=2")
    assert holding() == allowed


@pytest.mark.parametrize(("value", "workers"), [(REFERENCE, 1), (KEY, 0)])
def test_an_error_that_quotes_it_is_logged_without_it(cli, value, workers):
    tracker = f"log.to=[{{_target_:{FILE}:Dashboard,password:{value},fails:true}}]"
    words = f"env.kwargs={{api_key:{value},fails_at:3}}", f"env.workers={workers}", tracker
    shown = cli(LOCKED, *QUICK, *words, "dir=run", expect=1).err
    log = Path("run/train.log").read_text(encoding="utf-8")
    assert all(text in each for text in ("no answer", "cannot log in") for each in (shown, log))
    assert KEY not in shown
    assert holding() <= (set() if value == REFERENCE else CONFIGS)


def test_a_sweep_stores_references_also_for_the_variables_of_its_jobs(cli):
    variables = "hydra.job.env_copy=[SIM_KEY]", f"+hydra.job.env_set.EXPECTED={REFERENCE}"
    words = f"env.kwargs.login={REFERENCE}", "env.kwargs.fails_at=3,null", *variables
    shown = cli("-m", LOCKED, *QUICK, *words, "dir=sweep", expect=1)
    assert info("sweep/env.kwargs.fails_at=null,seed=0")["status"] == "finished"
    assert "no answer" in shown.err
    assert KEY not in shown.err + shown.out
    assert holding() == set()


def test_train_in_python_stores_the_reference():
    run = rltrain.train(*QUICK, {"env.kwargs": {"login": REFERENCE}}, env=Locked, dir="run")
    assert (run.status, holding()) == ("finished", set())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("sim://${seed}/${oc.env:SIM_KEY}", f"sim://0/{KEY}"),
        ("${ oc.env:SIM_KEY }", KEY),
        ("${oc.env:UNSET,${oc.env:SIM_KEY}}", KEY),
        ("${oc.env:UNSET,'a, b}'}", "a, b}"),
        ("${oc.env:UNSET,${seed}}", "0"),
        ("${oc.env:UNSET,null}", None),
        ("${oc.decode:${oc.env:UNSET,2.5}}", 2.5),
        ("${oc.decode:'[${oc.env:SIM_KEY},1]'}", [KEY, 1]),
        ("${oc.select:nothing,${oc.env:SIM_KEY}}", KEY),
        (r"C:\\${oc.env:SIM_KEY} \${x}", f"C:\\{KEY} ${{x}}"),
        (r"\${oc.env:SIM_KEY}", REFERENCE),
    ],
)
def test_each_way_to_write_a_reference_is_stored_unresolved(written, meant):
    composer = Composer([])
    file = {"env": {"id": "CartPole-v1", "kwargs": {"x": written}}}
    values = composer.values([f"{FILE_GROUP}={composer.add_file('file', file)}"])
    assert KEY not in (text := config_text(values))
    assert from_literal(yaml.safe_load(text), "config.yaml") == values
    assert resolved(values["env"]["kwargs"], "env.kwargs") == {"x": meant}


def test_other_keys_store_the_variables_value(monkeypatch):
    monkeypatch.setenv("NUMBER", "7")
    words = "env=CartPole-v1", "seed=${oc.decode:${oc.env:NUMBER}}", "env.kwargs.x=${seed}"
    stored = compose(*words).stored()
    assert (stored["seed"], stored["env"]["kwargs"]) == (7, {"x": 7})


@pytest.mark.parametrize(
    "arguments",
    [
        *({name: KEY} for name in ("token", "password", "apiKey", "X-API-KEY", "client_secret")),
        *({name: KEY} for name in ("aws_secret_access_key", "HF_TOKEN", "key", "sim_key")),
        {"password": 73195528},
        {"api_keys": [KEY]},
        {"credentials": {"user": "someone", "pin": KEY}},
        {"server": {"headers": {"Authorization": f"Bearer {KEY}"}}},
        {"url": f"postgresql://me:{KEY}@db/x"},
        {"urls": [f"sim://db/x?level=2&api_key={KEY}"]},
        *({name: f"${{oc.env:UNSET,{KEY}}}"} for name in ("token", "sim_key")),
        {"secret": f"{REFERENCE}:{KEY}"},
        {"tokens": [KEY]},
        {"keys": {"sim": KEY}},
        *({name: WORD} for name in ("api_key_prod", "password_db", "token_value", "smtp_pass")),
        {"hftoken": WORD},
        {"cookies": {"id": WORD}},
        {"args": ["--token", WORD]},
        *({"x": text.replace("X", WORD)} for text in TEXTS),
        *({"sim_key": f"{value}"} for value in LIKE_KEYS),
    ],
    ids=str,
)
def test_what_counts_as_a_secret(arguments):
    config = {"env": {"kwargs": arguments}}
    dotted = {f"env.kwargs.{name}": value for name, value in arguments.items()}
    shown = hidden(config), hidden_in_words([*as_words(config), *as_words(dotted)])
    assert not [secret for secret in (KEY, WORD, "73195528", *LIKE_KEYS) if secret in str(shown)]


def test_what_does_not():
    arguments = {"max_tokens": 4096, "pad_token": "<pad>", "obs_key": "robot0_image", "secret": 7}
    arguments |= {"token": "X", "use_token": True, "api_key": REFERENCE, "url": "sim://db:80/x"}
    names = "easy-1", 2024, "cam0_rgb1a", "joint-pos", "room-1", "rgb_84x84x3", "Level1Hard"
    names += "observation.images.wrist0", "MiniGrid-DoorKey-8x8-v0", "thirdPersonCamera1", 20240101
    arguments |= {f"{letter}_key": name for letter, name in zip("abcdefghijk", names, strict=True)}
    arguments |= {"tokens": ["cross", "nought"], "cookies": 1000, "token_value": 0.25}
    arguments |= {"password_length": 1024, "api_key_file": "keys.txt", "render_pass": "shadow"}
    arguments |= {"token_type": "onehot", "secret_room": "cellar", "client": "sim.auth:Client"}
    arguments |= {"repo": "ssh://git@host/x", "args": "--max-tokens=4096 --level-key easy-1"}
    arguments |= {"header": f"Authorization: Bearer {REFERENCE}", "dsn": f"password={REFERENCE}"}
    arguments |= {"auth": f"Bearer {REFERENCE}", "map_key": "${oc.env:MAP,room-1}"}
    config = {"env": {"kwargs": arguments, "cost_key": "a-b-c"}}
    config["network"] = {"encoders": {"token": {"_target_": "a.B", "kind": "small"}}}
    assert hidden(config) == config
    words = [f"env.kwargs.{name}={value}" for name, value in arguments.items()]
    words += [f"env.kwargs={{size:9,token:{REFERENCE}}}", "-m"]
    assert hidden_in_words(words) == words
    assert hidden_in_words([f"env.kwargs={{a:{{token:'{KEY},}}'}},size:9}}"]) == [
        "env.kwargs={a:{token:<hidden>},size:9}"
    ]
