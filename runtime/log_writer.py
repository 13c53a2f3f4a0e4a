"""The recorder's process, the only one that waits for the disk. It imports neither numpy nor onnxruntime."""

import contextlib
import os
import select
import signal
import time
import zlib
from collections import deque
from pathlib import Path

import msgspec
from msgspec.structs import replace

from safestep.runtime.events import Charge, Event, RunInfo
from safestep.runtime.incidents import TRIGGERS, Incidents
from safestep.runtime.journal import Journal
from safestep.runtime.ledger import LedgerFile
from safestep.runtime.log_files import MIB, EventFile, Shelf
from safestep.runtime.log_format import CHECKSUM, INCIDENTS, MARKER_BYTES, STEPS, marker, seal, step_bytes, step_head

SYNC_S = 0.45
IDLE_S, BUSY_S = 0.25, 0.002  # between rounds
MAX_RECENT_BYTES = 32 * MIB
MAX_UNWRITTEN_EVENTS = 20_000

_decode_messages = msgspec.json.Decoder(Event | Charge | None).decode_lines


class RunFiles:
    """Where one run's steps go."""

    def __init__(self, folder: Path, start: Event, info: RunInfo) -> None:
        self.start, self.marker, self._size = start, marker(start.run), step_bytes(info)
        quota = info.config.log
        header = seal(replace(start, info=replace(info, ledger={})))  # a ledger can be long, and the events have it
        self.steps = Shelf(folder / STEPS, int(quota.steps_mib * MIB), header)
        shelf = Shelf(folder / INCIDENTS, int(quota.incidents_mib * MIB), header)
        before_steps, after_steps = info.incident_steps
        self.incidents = Incidents(shelf, min(before_steps, MAX_RECENT_BYTES // self._size), after_steps)
        self._head = step_head(info)
        self.next_step = self.elapsed_ns = 0

    def write(self, stream: bytearray) -> int:
        """Take this run's whole records off the front of `stream`, and return how many the disk refused."""
        records, size, content, offset = [], self._size, bytes(stream), 0
        while offset + size <= len(content) and content.startswith(self.marker, offset):
            record = content[offset : offset + size]
            records.append(record + CHECKSUM.pack(zlib.crc32(record)))
            offset += size
        del stream[:offset]
        if records:
            _, last_step, self.elapsed_ns, *_ = self._head.unpack_from(records[-1])
            self.next_step = last_step + 1
        self.incidents.take(records, self.next_step - len(records))
        return self.steps.append(records)


class Writer:
    def __init__(self, folder: Path) -> None:
        self._folder, self._journal = folder, Journal()
        self._events: EventFile | None = None
        self._ledger: LedgerFile | None = None
        self._run: RunFiles | None = None
        self._later_runs: deque[tuple[Event, RunInfo, list[int]]] = deque()  # their events overtake the older steps
        self._unwritten: deque[bytes] = deque()
        self._refused = {"steps": 0, "events": 0}  # since the last `dropped` event
        self._refused_total = 0

    def take_message(self, message: Event | Charge) -> None:
        if isinstance(message, Event):
            self._take_event(message)
        elif self._ledger:
            self._ledger.apply(message)

    def write(self, steps: bytearray) -> None:
        self._write_events()
        if self._ledger:
            self._ledger.save()
        while True:
            if self._run:
                self._refused["steps"] += self._run.write(steps)
                if self._run.marker.startswith(steps[:MARKER_BYTES]):
                    return
            if not self._later_runs:
                return
            self._close_run()
            start, info, triggers = self._later_runs.popleft()
            self._run = RunFiles(self._folder, start, info)
            for step in triggers:
                self._run.incidents.trigger(step)

    def sync(self) -> None:
        if self._events:
            self._events.sync()
        if self._run:
            self._run.incidents.shelf.sync()
            self._run.steps.sync()

    def report_drops(self) -> None:
        if not self._run or not any(self._refused.values()):
            return
        counts, self._refused = self._refused, {"steps": 0, "events": 0}
        self._refused_total += sum(counts.values())
        message = f"the disk is full or failing: {counts['steps']} steps and {counts['events']} events were not written"
        start = self._run.start
        when = {"step": self._run.next_step, "time": time.time(), "elapsed_s": self._run.elapsed_ns / 1e9}
        self._take_event(replace(start, kind="dropped", message=message, values=counts, info=None, **when))
        _tell_loop(self._refused_total)

    def close(self) -> None:
        self.report_drops()
        self._write_events()
        if self._ledger:
            self._ledger.save(final=True)
        if self._events:
            self._events.close()
        self._close_run()
        self._journal.close()

    def _take_event(self, event: Event) -> None:
        if info := event.info:
            self._events = self._events or EventFile(self._folder, int(info.config.log.events_mib * MIB))
            self._ledger = None if info.simulated else LedgerFile(self._folder, info.ledger)
            self._later_runs.append((event, info, []))
        elif event.kind in TRIGGERS and self._later_runs:
            self._later_runs[-1][2].append(event.step)
        elif event.kind in TRIGGERS and self._run:
            self._run.incidents.trigger(event.step)
        elif event.kind == "dropped" and event.subject == "backlog" and event.values["events"] and self._ledger:
            self._ledger.lose_track()
        if len(self._unwritten) < MAX_UNWRITTEN_EVENTS:
            self._unwritten.append(seal(event))
        else:
            self._refused["events"] += 1
        self._write_events()
        self._journal.add(event)

    def _write_events(self) -> None:
        while self._events and self._unwritten and self._events.append(self._unwritten[0]):
            self._unwritten.popleft()

    def _close_run(self) -> None:
        if self._run:
            self._run.incidents.shelf.close()
            self._run.steps.close()


def main(folder: str, loop_pid: int, steps_fd: int, messages_fd: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGABRT):  # the last is systemd's watchdog
        signal.signal(number, signal.SIG_IGN)  # it ends after the loop does, once all is written
    with contextlib.suppress(AttributeError, OSError):  # so that waking it never takes the core from the loop
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.set_blocking(1, False)
    writer, steps, text = Writer(Path(folder)), bytearray(), bytearray()
    waiting = select.poll()
    waiting.register(messages_fd, select.POLLIN)
    first_round, last_round, sync_at, report_at = True, False, 0.0, 0.0
    while True:
        # Steps first: an event is sent before its step, so none that these steps need is missed.
        busy = _read(steps_fd, steps) > 1 << 14
        _read(messages_fd, text)
        whole = text.rfind(b"\n") + 1
        messages = _decode_messages(text[:whole])
        del text[:whole]
        for message in filter(None, messages):
            writer.take_message(message)
        writer.write(steps)
        if first_round:
            _tell_loop(0)  # it waits for this, to know that the log is open
        if last_round:
            return writer.close()
        if (now := time.monotonic()) >= report_at:
            writer.report_drops()
            report_at = now + 1
        if now >= sync_at:
            writer.sync()
            sync_at = now + SYNC_S
        # The pipes' end would not tell: a process that the loop forked holds them open.
        first_round, last_round = False, None in messages or os.getppid() != loop_pid
        if not last_round:
            time.sleep(BUSY_S)
            waiting.poll(0 if busy else IDLE_S * 1000)


def _tell_loop(dropped: int) -> None:
    with contextlib.suppress(OSError):
        os.write(1, b"%d\n" % dropped)


def _read(descriptor: int, stream: bytearray) -> int:
    """Add all that the pipe holds to `stream`."""
    try:
        content = os.read(descriptor, MIB)
    except BlockingIOError:
        return 0
    stream += content
    return len(content)
