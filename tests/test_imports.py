"""Each folder imports only what it may, so that the robot never needs the workstation's packages."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "runtime": set(),
    "report": {"runtime"},
    "sim": {"runtime"},
    "train": {"runtime", "sim"},
    "export": {"runtime", "sim", "train", "report"},
}
ROBOT_PACKAGES = {"msgspec", "numpy", "onnxruntime", "ruamel", "serial", "safestep"}


def imports_of(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_those_below_them(folder):
    used = {parts[1] for parts in imports_of(folder) if parts[0] == "safestep"}
    assert used
    assert used <= {folder, *MAY_IMPORT[folder]}


def test_the_runtime_needs_only_the_robots_packages():
    assert {parts[0] for parts in imports_of("runtime")} - sys.stdlib_module_names <= ROBOT_PACKAGES
