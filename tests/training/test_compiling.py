from rltrain.runtime.devices import DeviceOptions
from rltrain.training.compiling import wants_compiling

AUTO = DeviceOptions(
    inference="auto", training="auto", compile="auto", precision="fp32", threads="auto"
)


def test_auto_compiles_all_but_tiny_runs_and_keeps_its_choice_on_resume():
    assert not wants_compiling(AUTO, 9_999, {})
    assert wants_compiling(AUTO, 10_000, {})
    assert not wants_compiling(AUTO, 10_000, {"compile": False})
