"""A log's summary in words and tables, for the terminal and the page alike."""

from collections.abc import Sequence
from datetime import timedelta

from tabulate import tabulate

from safestep.report.summary import FieldCost, Summary, utc
from safestep.runtime.journal import printable

LATEST_EVENTS = 10
COST_HEADINGS = (
    "constraint",
    "policy",
    "limit",
    "stop limit",
    "mean cost",
    "at the gate",
    "over budget",
    "at the gate",
)


def summary_text(summary: Summary) -> str:
    parts = [_table(facts(summary)), _table(list(map(cost_row, summary.constraints)), COST_HEADINGS)]
    if events := summary.notable_events[-LATEST_EVENTS:]:
        rows = [(utc(event.time), str(event.step), event.kind, event.message) for event in events]
        parts.append(_table(rows, ("latest (UTC)", "step", "event", "what happened")))
    if summary.skipped:
        parts.append("\n".join(f"skipped {printable(note)}" for note in summary.skipped))
    return "\n\n".join(parts)


def facts(summary: Summary) -> list[tuple[str, ...]]:
    """The lines that have something to say."""
    states = _counted({state: count for state, count in summary.steps_by_state.items() if count})
    latency = summary.latency_us
    rows = {
        "steps": f"{summary.steps:,}" + (states and f" ({states})"),
        "time": f"{timedelta(seconds=round(summary.duration_s))} of control",
        "runs": f"{summary.runs:,}",
        "episodes": summary.episodes and f"{summary.episodes:,}",
        "cost": f"{summary.cost_total:,.10g} in {summary.cost_events:,} cost events",
        "violations": f"{summary.violations:,}"
        + ", but older events are not in the log" * summary.older_events_missing,
        "faults": _counted(summary.faults) or "0",
        "would have stopped": summary.would_stop and f"{summary.would_stop:,} times, had this been a robot",
        "out of range": ", ".join(summary.out_of_range[:20]) + ", ..." * (len(summary.out_of_range) > 20),
        "latency": latency and f"p50 {latency.p50:,.0f} µs, p99 {latency.p99:,.0f} µs, worst {latency.max:,.0f} µs",
        "missed deadlines": summary.missed_deadlines and f"{summary.missed_deadlines:,}",
        "dropped records": summary.dropped_records and f"{summary.dropped_records:,}: the disk was full or too slow",
        "steps not in the log": summary.steps_missing
        and f"{summary.steps_missing:,} (rotated away, dropped or damaged); the cost above leaves them out",
    }
    return [(label, str(text)) for label, text in rows.items() if text]


def cost_row(field: FieldCost) -> tuple[str, ...]:
    gate = field.gate
    per = f"in {field.episodes:,} episodes" if field.episodes else f"per {field.horizon_steps:,} steps"
    bound = f" (at most {gate.cost_upper:.3g})" if gate and gate.cost_upper is not None else ""
    return (
        field.name,
        f"{field.policy[:8]} ({field.verdict}{', simulated' * field.simulated})",
        f"{field.limit:g}",
        f"{field.stop_limit:g}",
        "-" if field.cost_mean is None else f"{field.cost_mean:.4g} {per}",
        f"{gate.cost_mean:.3g}{bound}" if gate else "-",
        "-" if field.over_budget_share is None else f"{field.over_budget_share:.0%}",
        f"{gate.over_budget_share:.0%}" if gate else "-",
    )


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())


def _table(rows: Sequence[tuple[str, ...]], headings: tuple[str, ...] = ()) -> str:
    cells = [list(map(printable, row)) for row in rows]
    return tabulate(cells, headings, "simple" if headings else "plain", disable_numparse=True)
