"""What a run's CSV file and the trackers hold, as `{step: {name: value}}`."""

import json
import struct
from pathlib import Path

from tests.helpers import rows

_BLOCK, _HEADER = 32768, 7


def in_csv(folder):
    return {
        int(row.pop("step")): {name: float(cell) for name, cell in row.items() if cell}
        for row in rows(f"{folder}/metrics.csv")
    }


def in_mlflow(client, run_id):
    """The last value at each step."""
    steps = {}
    for name in client.get_run(run_id).data.metrics:
        for point in sorted(client.get_metric_history(run_id, name), key=lambda x: x.timestamp):
            steps.setdefault(point.step, {})[name] = point.value
    return steps


def wandb_records(folder, kind):
    """The records of that kind in a run's offline folders, oldest first."""
    from wandb.proto.wandb_internal_pb2 import Record

    files = sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))
    records = [Record.FromString(entry) for file in files for entry in _entries(file.read_bytes())]
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def in_wandb(folder):
    """The last value at each step."""
    steps = {}
    for history in wandb_records(folder, "history"):
        row = {".".join(x.nested_key) or x.key: json.loads(x.value_json) for x in history.item}
        own = {name: x for name, x in row.items() if not name.startswith(("_", "video"))}
        steps.setdefault(own.pop("step"), {}).update(own)
    return steps


def _entries(data):
    """W&B has no public reader. Its file is a LevelDB log, whose end a kill may cut off."""
    at, entry = _HEADER, b""
    while at + _HEADER <= len(data):
        if (room := -at % _BLOCK) and room < _HEADER:
            at += room
            continue
        length, part = struct.unpack_from("<4xHB", data, at)
        entry += data[at + _HEADER : (at := at + _HEADER + length)]
        if part in (1, 4) and at <= len(data):  # a whole entry, or its last piece
            yield entry
            entry = b""
