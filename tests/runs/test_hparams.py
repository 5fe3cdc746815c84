"""The HParams tab, as TensorBoard's own backend fills it."""

import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from rltrain.runs.folder import RunFolder
from rltrain.runs.logs import Logs
from tests.helpers import info
from tests.stored_runs import stored_run


def tab(folder):
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(folder).Reload()
    provider = data_provider.MultiplexerDataProvider(events, folder)
    context = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        allowed_statuses=api_pb2.Status.values(), slice_size=99
    )
    answer = list_session_groups.Handler(RequestContext(), context, "", request).run()
    return {
        group.name: dict(group.hparams) | {m.name.tag: m.value for m in group.metric_values}
        for group in answer.session_groups
    }


@pytest.mark.posix("TensorBoard looks the metrics up under a name that ends in a backslash")
def test_each_run_has_one_row_with_its_latest_settings_and_results(cli):
    for name in ("resumed", "twin"):
        stored_run(f"runs/{name}")
    restarted = Logs(RunFolder(stored_run("runs/restarted")))  # as if killed before its first save
    restarted.open(0, 0, print)
    restarted.close()
    cli("resume", "runs/resumed", "steps=192", "algo.lr={start:0.05,end:0.01}")
    rows = tab("runs")
    assert set(rows) == {f"{name}/tensorboard" for name in ("resumed", "twin", "restarted")}
    resumed, twin = rows["resumed/tensorboard"], rows["twin/tensorboard"]
    assert (resumed["steps"].number_value, resumed["algo.lr.end"].number_value) == (192, 0.01)
    assert (twin["steps"].number_value, twin["algo.lr"].number_value) == (96, 3e-4)
    assert twin["network.hidden"].string_value == "[16]"
    assert "log.every" not in twin
    final = info("runs/resumed")["final_evaluation"]["return_mean"]
    assert resumed["final/return"] == pytest.approx(final)
    assert twin["final/return"] != pytest.approx(final)
