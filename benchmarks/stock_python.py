"""Runs a module of this folder on the Python 3.10 that has safety-gymnasium."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
STOCK_PYTHON = Path(os.environ.get("SAFESTEP_STOCK_PYTHON", ROOT / ".venv-stock/bin/python"))


def run_on_stock(module: str, *arguments: object) -> str:
    """What `python -m benchmarks.MODULE ARGUMENTS` prints."""
    if not STOCK_PYTHON.exists():
        raise SystemExit(f"there is no {STOCK_PYTHON}: run `make test` once, or set SAFESTEP_STOCK_PYTHON")
    command = [STOCK_PYTHON, "-m", f"benchmarks.{module}", *arguments]
    return subprocess.run(list(map(str, command)), cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
