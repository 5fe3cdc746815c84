from importlib.util import find_spec

import pytest

from tests.cli.children import fork_servers, run_without_a_curve


@pytest.fixture(autouse=True)
def _sweeps_draw_only_where_asked(request, monkeypatch):
    """Drawing is half of a tiny job, and a fifth of a tiny search."""
    if not request.node.get_closest_marker("draws_curve"):
        monkeypatch.setattr("rltrain.sweeps.processes._run", run_without_a_curve)
    may_search = request.path.parent.name == "sweeps" and find_spec("optuna")
    if may_search and "draws_search" not in request.fixturenames:
        monkeypatch.setattr("rltrain.sweeps.tuning.figure.draw_search", lambda *_: None)


@pytest.fixture(autouse=True)
def _forked_servers(monkeypatch):
    fork_servers(monkeypatch)


@pytest.fixture
def draws_search():
    """The test's searches draw `search.png`."""


@pytest.fixture
def no_comparison_figures(monkeypatch):
    """`compare` leaves out the second that drawing takes."""
    monkeypatch.setattr("rltrain.reports.figures.write_figures", lambda *_: [])
