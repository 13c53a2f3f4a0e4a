"""Summarise a log as text or JSON, and write it as a web page, MCAP or CSV."""

from pathlib import Path

import msgspec

from safestep.report.csv_output import write_csv
from safestep.report.reader import Log
from safestep.report.summary import Tally
from safestep.report.text import summary_text
from safestep.runtime.command import Parser
from safestep.runtime.errors import InputError
from safestep.runtime.log_format import LEDGER


def main(arguments: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("log", type=Path, metavar="DIR", help="a run's --log-dir, or one incident file")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="a self-contained page")
    parser.add_argument("--mcap", type=Path, metavar="FILE", help="every step and event, for Foxglove")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="every step")
    flags = parser.parse_args(arguments)
    log = Log(flags.log)
    _check_outputs(log, [path for path in (flags.html, flags.mcap, flags.csv) if path])
    tally = Tally(log)
    summary = tally.summary()
    if flags.html:
        from safestep.report.html_output import html_page  # it needs the report extra

        flags.html.write_text(html_page(log, tally, summary), "utf-8")
    if flags.mcap:
        from safestep.report.mcap_output import write_mcap  # as above

        with flags.mcap.open("wb") as file:
            write_mcap(log, file)
    if flags.csv:
        with flags.csv.open("wb") as file:
            write_csv(log, file)
    print(msgspec.json.format(msgspec.json.encode(summary)).decode() if flags.json else summary_text(summary))
    return 0


def _check_outputs(log: Log, outputs: list[Path]) -> None:
    taken = {path.resolve() for path in (*log.step_files, *log.incident_files, *log.event_files, log.path / LEDGER)}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path} is a part of the log, or is named twice; choose another name")
        taken.add(path.resolve())
