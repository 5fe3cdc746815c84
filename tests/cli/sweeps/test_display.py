from tests.cli.sweeps.helpers import SWEEP, statuses


def test_a_terminal_gets_bars_and_each_notice_once(cli, monkeypatch):
    words = *SWEEP, "seed=1,2", "algo.batch_size=500", "dir=[red]sweep"
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = cli(*words)
    assert "100%" in result.err
    assert "\x1b[2K" in result.err  # a bar was drawn over
    assert result.err.count("algo.batch_size is cut to 32") == 1
    assert "[seed=1] Note" in result.err
    assert "observations" not in result.err
    assert statuses(result) == ["finished"] * 2


def test_a_long_name_is_given_once_and_its_lines_get_a_number(cli):
    lines = cli(*SWEEP, "env.kwargs.reward=1,2").err.splitlines()
    assert "[job 2] is env.kwargs.reward=2,seed=0" in lines
    assert any(line.startswith("[job 2] Final evaluation: return 2 ") for line in lines)
