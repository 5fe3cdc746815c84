import pytest

from rltrain.training import builder, runner
from rltrain.training.acting import Acting


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    """Drawing the learning curve would take longer than these runs do."""
    monkeypatch.setattr(runner, "draw_curve", lambda *arguments: None)


@pytest.fixture
def eager_on_the_cpu(monkeypatch):
    """Acting on the CPU is not compiled, so that it rounds as the run it is compared with."""

    def acting(actor, envs, device, compiler=None, *rest):
        return Acting(actor, envs, device, None if device.type == "cpu" else compiler, *rest)

    monkeypatch.setattr(builder, "Acting", acting)
