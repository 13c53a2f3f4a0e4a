"""A damaged log gives every intact record, and says what it skipped."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safestep.report.reader import Log, step_dtype
from safestep.runtime import InputError
from safestep.runtime.log_format import seal
from tests.report.recordings import record

COUNT = 25


class Sample:
    """A small log, with where each record of one of its files lies."""

    def __init__(self, folder, name):
        self.log_dir, self.name = record(folder, COUNT).log_dir, name
        shutil.rmtree(self.log_dir / "incidents")
        self.content, self.records = (self.log_dir / name).read_bytes(), self.read()[0]
        if name.endswith("jsonl"):
            ends = [index for index, byte in enumerate(self.content) if byte == ord("\n")]
            self.spans = list(zip([0, *(end + 1 for end in ends)], ends, strict=False))
        else:
            size = step_dtype(next(iter(Log(self.log_dir).runs.values())).info).itemsize
            starts = range(len(self.content) - COUNT * size, len(self.content), size)
            self.spans = [(start, start + size) for start in starts]

    def read(self, content=None):
        if content is not None:
            with (self.log_dir / self.name).open("r+b") as file:
                file.write(content)
                file.truncate()
        log = Log(self.log_dir)
        steps = (row.tobytes() for chunk in log.steps() for row in chunk.records)
        return list(log.events() if self.name.endswith("jsonl") else steps), log.skipped

    def outside(self, start, end):
        return [
            record for record, span in zip(self.records, self.spans, strict=True) if span[1] <= start or span[0] >= end
        ]


@pytest.fixture(scope="module", params=["steps/000001.steps", "events.jsonl"])
def sample(request, tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("sample"), request.param)


def test_a_cut_at_any_byte(sample):
    header = sample.content.index(b"\n")
    clean_cuts = {0, header, header + 1, *(edge for span in sample.spans for edge in span), len(sample.content)}
    for cut in range(len(sample.content) + 1):
        records, skipped = sample.read(sample.content[:cut])
        assert records == sample.outside(cut, len(sample.content)), cut
        assert bool(skipped) == (cut not in clean_cuts), cut


@given(st.data(), st.integers(1, 400), st.sampled_from(["flip", "remove"]))
def test_damage_in_the_middle(sample, data, size, kind):
    start = data.draw(st.integers(0, len(sample.content) - size))
    hit = sample.content[start : start + size]
    put = bytes(byte ^ 0x80 for byte in hit) if kind == "flip" else b"\xff" * (size // 2)
    records, skipped = sample.read(sample.content[:start] + put + sample.content[start + size :])
    assert [record for record in records if record in sample.outside(start, start + size)] == sample.outside(
        start, start + size
    )
    assert all(record in sample.records for record in records)
    assert skipped or records == sample.records


def test_a_run_after_a_torn_line_loses_no_event(tmp_path):
    log_dir = record(tmp_path, 5).log_dir
    (log_dir / "events.jsonl").write_bytes((log_dir / "events.jsonl").read_bytes()[:-20])
    record(tmp_path, 5)
    lines = (log_dir / "events.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in lines if line.endswith('"}')].count("start") == 2


def test_a_newer_format_asks_for_an_upgrade(recording, tmp_path):
    start = json.loads((recording.log_dir / "events.jsonl").read_text().partition("\n")[0])
    start["info"]["format_version"] += 1
    (tmp_path / "events.jsonl").write_bytes(seal(start))
    with pytest.raises(InputError, match="upgrade"):
        Log(tmp_path)


def test_what_is_no_log_is_refused(recording, tmp_path):
    for path in (tmp_path, tmp_path / "gone", recording.policy):
        with pytest.raises(InputError, match=r"no (safestep )?log"):
            Log(path)
