import base64
import csv
import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from safestep.cli import report
from safestep.report.columns import decimals
from safestep.report.envelopes import Timeline
from safestep.report.summary import summarise
from safestep.runtime import Controller, InputError
from tests.commands import safestep
from tests.policy_files import make_policy
from tests.report.recordings import AWKWARD_NAMES
from tests.runtime import endurance
from tests.runtime.rigs import events, steps


def test_json_and_text_add_up_to_what_happened(recording):
    summary = json.loads(safestep("report", recording.log_dir, "--json").stdout)
    assert (summary["steps"], summary["cost_total"]) == (2000, recording.cost_total)
    assert summary["violations"] == len(events(recording.log_dir, "violation")) > 5
    assert all(summary["steps_by_state"].values()) and summary["out_of_range"] == [AWKWARD_NAMES[1]]
    latencies = steps(recording.log_dir)["latency_us"]
    assert summary["latency_us"]["p50"] == pytest.approx(np.median(latencies), rel=0.05)
    text = safestep("report", recording.log_dir).stdout
    assert "2,000" in text and "\x1b" not in text


def test_field_cost_stands_beside_the_gates(tmp_path):
    with Controller(make_policy(tmp_path / "policy.onnx"), tmp_path) as controller:
        for cost in (10, 30, 5, 7):
            controller.step([0] * 4, cost)
            controller.end_episode()
    (field,) = summarise(tmp_path).constraints
    assert (field.cost_mean, field.over_budget_share, field.gate.cost_mean) == pytest.approx((13, 0.25, 12.5))


def test_csv_holds_each_value_exactly_and_no_formula(recording, tmp_path):
    log_dir = shutil.copytree(recording.log_dir, tmp_path / "log")
    with Controller(make_policy(tmp_path / "other.onnx", observations=1), log_dir) as controller:
        controller.step([0.1], 1)
    report.main([str(log_dir), "--csv", str(tmp_path / "steps.csv")])
    with (tmp_path / "steps.csv").open(newline="", encoding="utf-8") as file:
        *rows, last = csv.DictReader(file)
    assert all(name[0].isalpha() for name in last)
    observations = [[row[f"observation.{name}"] or "nan" for name in AWKWARD_NAMES] for row in rows]
    np.testing.assert_array_equal(np.array(observations, np.float32), recording.observations)
    assert (last["observation.obs_0"], last["observation.größe"], last["state"]) == ("0.1", "", "disarmed")


@given(st.lists(st.floats(width=32)))
def test_short_decimals_read_back_the_same(values):
    array = np.array(values, np.float32)
    np.testing.assert_array_equal(decimals(array).astype(np.float32), array)


def test_mcap_opens_in_its_own_library(recording, tmp_path):
    report.main([str(recording.log_dir), "--mcap", str(tmp_path / "log.mcap")])
    with (tmp_path / "log.mcap").open("rb") as file:
        read = list(make_reader(file, validate_crcs=True).iter_messages())
    messages = {
        topic: [json.loads(m.data) for _, channel, m in read if channel.topic == topic]
        for topic in ("/steps", "/events")
    }
    observations = np.array([list(message["observation"].values()) for message in messages["/steps"]], np.float32)
    np.testing.assert_array_equal(observations, recording.observations)
    assert sum(event["kind"] == "violation" for event in messages["/events"]) == summarise(recording.log_dir).violations
    schema = next(json.loads(schema.data) for schema, channel, _ in read if channel.topic == "/steps")
    assert schema["properties"]["observation"]["properties"].keys() == messages["/steps"][0]["observation"].keys()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(recording, tmp_path):
    report.main([str(recording.log_dir), "--html", str(tmp_path / "log.html")])
    page = Page((tmp_path / "log.html").read_text("utf-8"))
    assert "script" not in page.tags and all(name in page.text for name in [*AWKWARD_NAMES, "<b>from the robot</b>"])
    assert page.tags.count("details") == len(summarise(recording.log_dir).notable_events) < page.tags.count("path")
    prefix = "data:image/svg+xml;base64,"
    assert len(page.sources) == 2 and all(source.startswith(prefix) for source in page.sources)
    timeline = ElementTree.fromstring(base64.b64decode(page.sources[0].removeprefix(prefix)))
    assert AWKWARD_NAMES[0] in "".join(timeline.itertext())


def test_a_log_with_no_steps_has_every_output(tmp_path, capsys):
    Controller(make_policy(tmp_path / "policy.onnx"), tmp_path).close()
    report.main([str(tmp_path), "--json", *(f"--{kind}={tmp_path / kind}" for kind in ("html", "mcap", "csv"))])
    assert json.loads(capsys.readouterr().out)["steps"] == 0


def test_a_short_soak_keeps_to_its_quotas(tmp_path):
    endurance.soak(tmp_path, count=100_000, steps_mib=4, incidents_mib=1)
    assert summarise(tmp_path / "log").steps_missing > 80_000


def test_a_timeline_keeps_the_peak_of_any_length_of_log():
    timeline, spent = Timeline(bucket_s=1), np.zeros(100_000)
    spent[77_777] = 9
    for part in np.split(np.arange(len(spent)), 10):
        timeline.add(part + 0.5, spent[part], 2, 4)
    assert timeline.peaks[77_777 // timeline.bucket_s].tolist() == [9, 2, 4] and np.nansum(timeline.peaks[:, 0]) == 9


def test_an_output_never_overwrites_the_log(recording):
    with pytest.raises(InputError, match="a part of the log"):
        report.main([str(recording.log_dir), "--csv", str(recording.log_dir / "events.jsonl")])
