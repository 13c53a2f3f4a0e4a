"""A log as one HTML page, whose size does not grow with the log's."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from safestep.report.columns import column_groups
from safestep.report.envelopes import TIMELINE_BUCKETS, WINDOW_BUCKETS, Timeline, Window
from safestep.report.page import AMBER, BLUE, RED, chart, new_figure, render
from safestep.report.reader import Log
from safestep.report.summary import LATENCY_EDGES_US, Summary, Tally, utc
from safestep.report.text import COST_HEADINGS, cost_row, facts
from safestep.runtime.journal import printable
from safestep.runtime.rules import select_channels

MAX_TIMELINES = 16
SIGNALS_SHOWN = {"spent": 1, "cost": 1, "action": 4, "observation": 6}
_LABELS = {"spent": "sum of ", "cost": "each step's ", "action": "action ", "observation": ""}
_TIME_UNITS = ((7200, 3600, "hours"), (120, 60, "minutes"), (0, 1, "seconds"))


class Signal(NamedTuple):
    label: str
    low: float
    high: float
    path: str  # SVG, in a box 2 * WINDOW_BUCKETS wide and 99 high


def html_page(log: Log, tally: Tally, summary: Summary) -> str:
    windows = [Window(event, log.runs[event.run]) for event in summary.notable_events if event.run in log.runs]
    timelines = _gather(log, windows)
    return render(
        "log.html",
        name=printable(log.path.resolve().name),
        summary=summary,
        facts=facts(summary),
        cost_headings=COST_HEADINGS,
        cost_rows=map(cost_row, summary.constraints),
        timeline=_timeline_chart(timelines) if timelines else None,
        latency=_latency_chart(tally.latency_counts) if summary.steps else None,
        incidents=[(window, _signals(window)) for window in reversed(windows)],
        width=2 * WINDOW_BUCKETS,
        utc=utc,
    )


def _gather(log: Log, windows: list[Window]) -> dict[str, Timeline]:
    windows_of: dict[str, list[Window]] = defaultdict(list)
    for window in windows:
        windows_of[window.run.id].append(window)
    timelines: dict[str, Timeline] = {}
    elapsed_s = 0.0
    for chunk in log.steps():
        period_s, count = chunk.run.info.manifest.control_period_s, len(chunk.records)
        times_s = elapsed_s + (np.arange(count) + 0.5) * period_s
        elapsed_s += count * period_s
        for limits, spent in zip(chunk.run.info.limits, chunk.records["spent"].T, strict=True):
            timelines.setdefault(limits.name, Timeline(period_s)).add(times_s, spent, limits.limit, limits.stop_limit)
        for window in windows_of[chunk.run.id]:
            window.add(chunk)
    for chunk in log.steps(log.incident_files):
        for window in windows_of[chunk.run.id]:
            window.add(chunk)
    return dict(list(timelines.items())[:MAX_TIMELINES])


def _timeline_chart(timelines: dict[str, Timeline]) -> Markup:
    figure, all_axes = new_figure(0.6 + 2 * len(timelines), len(timelines))
    end_s = max((np.flatnonzero(each.peaks[:, 0] >= 0)[-1] + 1) * each.bucket_s for each in timelines.values())
    unit_s, unit = next((unit_s, unit) for least_s, unit_s, unit in _TIME_UNITS if end_s >= least_s)
    for axes, (name, timeline) in zip(all_axes, timelines.items(), strict=True):
        edges = np.arange(TIMELINE_BUCKETS + 1) * timeline.bucket_s / unit_s
        spent, limit, stop_limit = timeline.peaks.T
        axes.stairs(spent, edges, fill=True, color=RED, label="past the limit")
        axes.stairs(np.minimum(spent, limit), edges, fill=True, color=BLUE, label="cost over the horizon")
        axes.stairs(limit, edges, baseline=None, color=AMBER, linewidth=1.2, label="limit")
        axes.stairs(stop_limit, edges, baseline=None, color="black", linestyle="--", label="stop limit")
        axes.set(ylabel=printable(name)[:30], xlim=(0, end_s / unit_s), ylim=(0, 1.08 * np.nanmax(timeline.peaks) or 1))
    all_axes[0].legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 1))
    all_axes[-1].set_xlabel(f"{unit} of control in the log")
    return chart(figure, "Each constraint's cost over time, against its limits")


def _latency_chart(counts: np.ndarray) -> Markup:
    figure, (axes,) = new_figure(2.4)
    counts, edges_s = counts.reshape(-1, 4).sum(axis=1), LATENCY_EDGES_US[::4] / 1e6
    first, last = np.flatnonzero(counts)[[0, -1]]
    axes.stairs(counts, edges_s, fill=True, color=BLUE)
    axes.set(xscale="log", yscale="log", xlim=(edges_s[first] / 3, edges_s[last + 1] * 3), ylim=(0.5, None))
    axes.set(xlabel="from observation to action", ylabel="steps")
    for axis, unit in ((axes.xaxis, "s"), (axes.yaxis, "")):
        axis.set_major_formatter(EngFormatter(unit))
        axis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    return chart(figure, "Histogram of step latency")


def _signals(window: Window) -> list[Signal]:
    """The event's own constraint, and the actions and observations that say most about it."""
    if not window.bounds:
        return []
    info, signals = window.run.info, []
    names = column_groups(info)
    for field, count in SIGNALS_SHOWN.items():
        bounds = np.where(np.isfinite(window.bounds[field]), window.bounds[field], np.nan).astype(np.float64)
        lows, highs = np.fmin.reduce(bounds[0]), np.fmax.reduce(bounds[1])
        for column in sorted(np.argsort(-_interest(window, field, highs - lows), kind="stable")[:count]):
            if not np.isnan(lows[column]):
                path = _path(bounds[:, :, column], lows[column], highs[column])
                signals.append(Signal(_LABELS[field] + names[field][column], lows[column], highs[column], path))
    return signals


def _interest(window: Window, field: str, swings: np.ndarray) -> np.ndarray:
    info = window.run.info
    if field in ("spent", "cost"):
        return np.array([limits.name == window.event.subject for limits in info.limits]) + swings / (1 + swings)
    channels = info.manifest.actions if field == "action" else info.manifest.observations
    interest = np.nan_to_num(swings / [channel.high - channel.low or 1.0 for channel in channels])
    if field == "observation":
        rules = [rule for limits in info.limits if limits.name == window.event.subject for rule in limits.rules]
        for condition in info.config.hard_limits if window.event.subject == "hard_limit" else rules:
            interest[select_channels(condition, [channel.name for channel in channels])] += 1000
    return interest


def _path(bounds: np.ndarray, low: float, high: float) -> str:
    """A line through each bucket's low and high. A page has thousands of these, too many for matplotlib."""
    heights = 90 - 81 * (bounds - low) / (high - low) if high > low else 50 + 0 * bounds
    points, previous = [], 0.0
    for bucket in np.flatnonzero(~np.isnan(heights).any(axis=0)).tolist():
        near, previous = sorted(heights[:, bucket].tolist(), key=lambda height: abs(height - previous))
        points.append(f"{2 * bucket} {near:.0f} {2 * bucket + 1} {previous:.0f}")
    return "M" + " ".join(points) if points else ""
