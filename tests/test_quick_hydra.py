"""The tests' shortcuts through Hydra change no config. The oracle is the true command."""

from pathlib import Path

from tests.helpers import finish, start

WORDS = (
    *("--config-dir=own", "algo=calm", "env=Pendulum-v1", "network=lstm", "label=a b"),
    *("algo.lr={start:1,end:0}", "env.kwargs.g=${seed}", "~eval.video", "--cfg=all", "--resolve"),
)


def test_a_config_is_the_same_without_them_also_after_a_file_has_changed(cli):
    Path("own/algo").mkdir(parents=True)
    for epochs, seed in ((3, 1), (4, 2), (4, 0)):
        text = f"# @package _global_\ndefaults: [ppo]\nalgo: {{epochs: {epochs}}}\n"
        Path("own/algo/calm.yaml").write_text(text)
        quick = cli(*WORDS, *[f"seed={seed}"] * bool(seed)).out
    assert "epochs: 4" in quick
    assert quick == finish(start(*WORDS, fresh=True)).out
