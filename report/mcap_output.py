"""A log as MCAP, for Foxglove: JSON messages on /steps and /events."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from typing import Any, BinaryIO

import msgspec
import numpy as np
from mcap.writer import Writer

from safestep.report.columns import column_groups, decimals
from safestep.report.reader import Log
from safestep.runtime.events import RunInfo
from safestep.runtime.supervisor import STATES

_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_encode = msgspec.json.Encoder().encode


def write_mcap(log: Log, file: BinaryIO) -> None:
    writer = Writer(file)
    writer.start(library="safestep")
    _write_steps(writer, log)
    fields = dict.fromkeys(["kind", "subject", "message", "run", "policy"], _TEXT) | {"step": _NUMBER}
    channel = _register(writer, "/events", fields)
    for event in log.events():
        began = log.runs[event.run].time if event.run in log.runs else event.time - event.elapsed_s
        time_ns = int(began * 1e9) + int(event.elapsed_s * 1e9)
        writer.add_message(channel, time_ns, _encode(event), time_ns)
    writer.finish()


def _write_steps(writer: Writer, log: Log) -> None:
    topics: dict[str, StepTopic] = {}  # one for each layout
    with ThreadPoolExecutor(1) as pool:  # the writer compresses one chunk while the next is encoded
        writing = pool.submit(lambda: None)
        for run, records in log.steps():
            layout = repr(column_groups(run.info))
            if layout not in topics:
                writing.result()
                topics[layout] = StepTopic(writer, f"/steps{len(topics) + 1 if topics else ''}", run.info)
            times_ns = (int(run.time * 1e9) + records["elapsed_ns"]).tolist()
            messages = topics[layout].encode(records)
            writing.result()
            writing = pool.submit(topics[layout].write, times_ns, messages)
        writing.result()


class StepTopic:
    def __init__(self, writer: Writer, topic: str, info: RunInfo) -> None:
        self._writer, groups = writer, {group: _keys(names) for group, names in column_groups(info).items()}
        fields = {"step": _NUMBER, "state": _TEXT, "latency_us": _NUMBER}
        fields |= {group: _object(dict.fromkeys(names, _NUMBER)) for group, names in groups.items()}
        self._channel = _register(writer, topic, fields)
        self._message = _struct(list(fields))
        self._groups = {group: _struct(names) for group, names in groups.items()}

    def encode(self, records: np.ndarray) -> list[bytes]:
        states = map(STATES.__getitem__, records["state"].tolist())
        groups = [starmap(kind, decimals(records[group]).tolist()) for group, kind in self._groups.items()]
        messages = map(
            self._message, records["step"].tolist(), states, decimals(records["latency_us"]).tolist(), *groups
        )
        return list(map(_encode, messages))

    def write(self, times_ns: list[int], messages: list[bytes]) -> None:
        for time_ns, message in zip(times_ns, messages, strict=True):
            self._writer.add_message(self._channel, time_ns, message, time_ns)


def _struct(keys: list[str]) -> type:
    """A class that encodes its arguments as a JSON object with these keys, sooner than a dict could be built."""
    rename = {f"field{index}": key for index, key in enumerate(keys)}
    return msgspec.defstruct("Message", list(rename), rename=rename, gc=False)


def _keys(names: list[str]) -> list[str]:
    """msgspec takes no quote, backslash or control character in a key, and no key twice."""
    keys = [re.sub(r'["\\\x00-\x1f]', "_", name) for name in names]
    return keys if len(set(keys)) == len(keys) else [f"{key}_{index}" for index, key in enumerate(keys)]


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields}


def _register(writer: Writer, topic: str, fields: dict[str, Any]) -> int:
    schema = writer.register_schema(f"safestep.{topic[1:]}", "jsonschema", _encode(_object(fields)))
    return writer.register_channel(topic, "json", schema)
