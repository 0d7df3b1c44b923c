"""A run's metrics: metrics.jsonl is the record, and TensorBoard's events mirror it."""

import json
import os
import re
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from metarl.core.errors import UsageError
from metarl.core.text import printable

from .files import write_atomically

Row = dict[str, Any]  # "steps", "wall_time" and metrics by their tags

# TensorBoard opens the groups that come first in the alphabet, so the scores are repeated there.
FRONT = "0_"
SCORE = re.compile(r"(train|validation)/(return|success|accuracy|mse)_after")


def read_history(directory: Path) -> list[Row]:
    path = directory / "metrics.jsonl"
    # What follows the last newline is nothing, or a row that is still being written.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class History:
    """Keeps the rows up to `steps`: any later ones came after the checkpoint, and will come again.

    Each of the two records fills in what the other has lost.
    """

    def __init__(
        self, directory: Path, steps: int, settings: Mapping[str, Any] | None = None
    ) -> None:
        recorded = {row["steps"]: row for row in read_history(directory) if row["steps"] <= steps}
        files = sorted(directory.glob("events.out.tfevents.*.metarl"))
        mirrored = {row["steps"]: row for file in files for row in _cut_back(file, steps)}
        rows = [row for _, row in sorted((mirrored | recorded).items())]
        write_atomically(directory / "metrics.jsonl", b"".join(map(_line, rows)))
        self.lines = (directory / "metrics.jsonl").open("ab", buffering=0)

        events = directory / f"events.out.tfevents.{time.time_ns()}.metarl"
        self.events = RecordWriter(events.open("wb", buffering=0))
        self.events.write(Event(file_version="brain.Event:2").SerializeToString())
        # This tells a running TensorBoard to forget what it has read beyond the checkpoint.
        restart = Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))
        self.events.write(restart.SerializeToString())
        if settings:
            summary = hparams_pb(dict(_flattened(settings)))
            self.events.write(Event(wall_time=time.time(), summary=summary).SerializeToString())
        for row in rows:
            if row["steps"] not in mirrored:
                self._mirror(row)

    def add(self, steps: int, metrics: dict[str, float]) -> None:
        row = {"steps": steps, "wall_time": time.time(), **metrics}
        self.lines.write(_line(row))
        self._mirror(row)

    def sync(self) -> None:
        os.fsync(self.lines.fileno())

    def close(self) -> None:
        self.lines.close()
        self.events.close()

    def _mirror(self, row: Row) -> None:
        scalars = {printable(tag): value for tag, value in row.items() if "/" in tag}
        scores = filter(None, map(SCORE.fullmatch, row))
        scalars |= {f"{FRONT}{score[2]}/{score[1]}": row[score[0]] for score in scores}
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        event = Event(wall_time=row["wall_time"], step=row["steps"], summary=Summary(value=values))
        self.events.write(event.SerializeToString())


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, int | float) else printable(str(value))


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _cut_back(file: Path, steps: int) -> list[Row]:
    """The file's rows up to `steps`. It is cut in place, since TensorBoard may be reading it."""
    rows, kept = [], 0
    for event, end in _events(file.read_bytes()):
        scalars = [value for value in event.summary.value if value.HasField("simple_value")]
        if scalars:
            if event.step > steps:
                break
            values = {x.tag: x.simple_value for x in scalars if not x.tag.startswith(FRONT)}
            rows.append({"steps": event.step, "wall_time": event.wall_time, **values})
        kept = end
    os.truncate(file, kept)
    return rows


def _events(content: bytes) -> Iterator[tuple[Any, int]]:
    """Each whole event, and where it ends. A record is a length, a CRC, the event and a CRC."""
    start = 0
    while start + 12 <= len(content):
        end = start + 16 + struct.unpack_from("<Q", content, start)[0]
        if end > len(content):
            return
        try:
            yield Event.FromString(content[start + 12 : end - 4]), end
        except DecodeError:
            return
        start = end
