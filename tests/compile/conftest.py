import pytest


@pytest.fixture(autouse=True)
def _as_for_users(full_builds):
    """The compiler's own tests take no shortcut through LLVM."""
