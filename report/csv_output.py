"""A log's steps as CSV, one row each."""

import csv
import io
from typing import BinaryIO

import msgspec
import numpy as np

from safestep.report.columns import column_groups, decimals
from safestep.report.reader import Log
from safestep.runtime.supervisor import STATES


def write_csv(log: Log, file: BinaryIO) -> None:
    """Where runs differ in their channels, each leaves the others' columns empty."""
    # The prefix also keeps a spreadsheet from taking a name for a formula.
    named = [
        (group, name) for run in log.runs.values() for group, names in column_groups(run.info).items() for name in names
    ]
    columns = {column: index for index, column in enumerate(dict.fromkeys(named), start=2)}
    header = io.StringIO()
    csv.writer(header).writerow(["run", "step", "state", "time", "latency_us", *map(".".join, columns)])
    file.write(header.getvalue().encode())
    for run, records in log.steps():
        numbers = np.full((len(records), 2 + len(columns)), np.nan)
        numbers[:, 0] = np.round(run.time + records["elapsed_ns"] / 1e9, 6)
        numbers[:, 1] = decimals(records["latency_us"])
        for group, names in column_groups(run.info).items():
            numbers[:, [columns[group, name] for name in names]] = decimals(records[group])
        # A JSON array of numbers is a CSV row, and msgspec writes it ten times sooner than the csv module does.
        rows = msgspec.json.encode(numbers.tolist())[2:-2].replace(b"null", b"").split(b"],[")
        starts = (f"{run.id},{step},{STATES[state]}," for step, state in records[["step", "state"]].tolist())
        file.writelines(b"%s%s\r\n" % (start.encode(), row) for start, row in zip(starts, rows, strict=True))
