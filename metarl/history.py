"""A run's metrics: metrics.jsonl is the record, and TensorBoard's events mirror it."""

import json
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from .errors import UsageError
from .run_dir import write_atomically

Row = dict[str, Any]  # "steps", "wall_time" and metrics by their tags


def read_history(directory: Path) -> list[Row]:
    path = directory / "metrics.jsonl"
    # What follows the last newline is nothing, or a row that is still being written.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class History:
    """Keeps the first `rows`: any later ones came after the checkpoint, and will come again."""

    def __init__(self, directory: Path, rows: int) -> None:
        kept = read_history(directory)[:rows]
        self.rows = len(kept)
        write_atomically(directory / "metrics.jsonl", b"".join(map(_line, kept)))
        for stale in directory.glob("events.out.tfevents.*"):
            stale.unlink()
        self.lines = (directory / "metrics.jsonl").open("ab", buffering=0)
        events = directory / f"events.out.tfevents.{time.time_ns()}.metarl"
        self.events = RecordWriter(events.open("wb", buffering=0))
        self.events.write(Event(file_version="brain.Event:2").SerializeToString())
        for row in kept:
            self._mirror(row)

    def add(self, steps: int, metrics: dict[str, float]) -> None:
        row = {"steps": steps, "wall_time": time.time(), **metrics}
        self.lines.write(_line(row))
        self._mirror(row)
        self.rows += 1

    def sync(self) -> None:
        os.fsync(self.lines.fileno())

    def close(self) -> None:
        self.lines.close()
        self.events.close()

    def _mirror(self, row: Row) -> None:
        values = [Summary.Value(tag=tag, simple_value=row[tag]) for tag in row if "/" in tag]
        event = Event(wall_time=row["wall_time"], step=row["steps"], summary=Summary(value=values))
        self.events.write(event.SerializeToString())


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"
