"""TensorBoard's event files.

tensorboardX's own writer queues events for a thread, so a kill loses steps that a checkpoint already covers, and it
cannot take back those that a resume repeats. Only its messages and its checksum are used here.
"""

import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import masked_crc32c

from multihead.core.files import writing
from multihead.runs.layout import EVENT_FILES

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")  # a length and its checksum; the checksum of the data


class EventLog:
    def __init__(self, folder: Path, done: int) -> None:
        """Starts a file for the steps after `done`, and removes those steps from the folder's older files."""
        with writing(folder):
            folder.mkdir(exist_ok=True)
            for path in folder.glob(EVENT_FILES):
                _cut_after(path, done)
        self._path = folder / EVENT_FILES.replace("*", str(time.time_ns()))
        self._write(file_version="brain.Event:2")
        # A TensorBoard that has already read the removed steps forgets them at this mark.
        self._write(step=done + 1, session_log={"status": "START"})

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._write(step=step, summary=summary_pb2.Summary(value=values))

    def _write(self, **fields: Any) -> None:
        data = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        head = _HEAD.pack(len(data), masked_crc32c(struct.pack("<Q", len(data))))
        with writing(self._path), self._path.open("ab") as file:
            file.write(head + data + _TAIL.pack(masked_crc32c(data)))


def _cut_after(path: Path, step: int) -> None:
    """Keeps the events up to that step, as far as they are whole."""
    content, kept, any_step = path.read_bytes(), 0, False
    while kept + _HEAD.size <= len(content):
        size, check = _HEAD.unpack_from(content, kept)
        start = kept + _HEAD.size
        if check != masked_crc32c(content[kept : kept + 8]) or start + size + _TAIL.size > len(content):
            break
        try:
            event = event_pb2.Event.FromString(content[start : start + size])
        except DecodeError:
            break
        if event.step > step:
            break
        kept, any_step = start + size + _TAIL.size, any_step or event.step > 0
    if any_step:
        os.truncate(path, kept)
    else:
        path.unlink()
