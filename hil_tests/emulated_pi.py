"""Installs safestep as a robot would have it, for aarch64, and runs policies on QEMU's model of a Pi 4's CPU.

    python -m hil_tests.emulated_pi policies/*.onnx

Needs apt-get, Debian's archive keyring and qemu-user-static, but not root. All that it fetches stays in --folder.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from safestep.runtime.policy import Policy
from tests.plants import plant

CHECKOUT = Path(__file__).parents[1]
DEBIAN = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bookworm main"
STEPS = 200

# QEMU shows the host's /proc/cpuinfo, on which onnxruntime crashes, unless the root folder has one of its own.
CORTEX_A72 = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
DESCRIBE = """
import platform, sys
from safestep.runtime.policy import Policy, onnxruntime
assert platform.machine() == "aarch64"
golden = Policy.load(sys.argv[1]).manifest.golden
print(f"{sys.argv[1]}: {len(golden)} golden vectors pass on aarch64 with onnxruntime {onnxruntime.__version__}")
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def unpack_python(folder):
    """With apt's state in `folder`, so that this machine's own packages and architectures stay as they are."""
    for name in ("state/lists/partial", "cache/archives/partial", "no-sources", "root/proc"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "state/status").touch()
    (folder / "sources.list").write_text(DEBIAN + "\n")
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Install-Recommends": "false",
        "Dir::State": folder / "state",
        "Dir::State::status": folder / "state/status",
        "Dir::Cache": folder / "cache",
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "no-sources",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "python3.11", "libstdc++6")
    for package in folder.glob("cache/archives/*.deb"):
        run("dpkg-deb", "--extract", package, folder / "root")
    (folder / "root/proc/cpuinfo").write_text("".join(map(CORTEX_A72.format, range(os.cpu_count()))))


def install_safestep(target):
    shutil.rmtree(target, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_27", "_2_28", "_2_34")]
    with tempfile.TemporaryDirectory() as wheels:
        run(*pip, "wheel", "--no-deps", "--wheel-dir", wheels, CHECKOUT)
        options = ["--target", target, "--python-version=3.11", "--only-binary=:all:", "--no-compile", *platforms]
        run(*pip, "install", *options, *Path(wheels).glob("*.whl"))


def write_launcher(folder):
    """It passes itself off as the interpreter, so that the daemon's helper process is emulated too."""
    launcher, root = folder / "python", folder / "root"
    variables = [f"PYTHONHOME={root / 'usr'}", f"PYTHONPATH={folder / 'site'}"]
    qemu = ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", root, "-0", launcher, root / "usr/bin/python3.11"]
    launcher.write_text(f'#!/bin/sh\nexec env {shlex.join(map(str, variables + qemu))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def drive_plant(python, policy):
    """The emulated daemon, for one short episode of a plant that runs natively."""
    manifest = Policy.load(policy).manifest
    env_id, no_stops = manifest.env_id, {limits.name: {"stop_limit": 1e9} for limits in manifest.constraints}
    with tempfile.TemporaryDirectory() as scratch:
        port, log_dir, config = (Path(scratch, name) for name in ("port", "log", "config.yaml"))
        config.write_text(json.dumps({"constraints": no_stops}))
        with plant("--env-id", env_id, "--pty", port, "--clock", "lockstep", "--max-episode-steps", STEPS) as events:
            options = ["--port", port, "--log-dir", log_dir, "--config", config, "--allow-unverified", "--arm"]
            run(python, "-m", "safestep.cli", "run", policy, *options, "--episodes", 1)
            assert next(events)["event"] == "armed"
            episode = next(events)
    assert episode["event"] == "episode", episode
    print(f"{policy}: drove {env_id} for {episode['steps']} steps, with return {episode['return']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policies", nargs="+", type=Path)
    parser.add_argument("--folder", type=Path, default=CHECKOUT / "build/aarch64")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if not (folder / "root/proc/cpuinfo").exists():
        unpack_python(folder)
    install_safestep(folder / "site")
    python = write_launcher(folder)
    for policy in options.policies:
        run(python, "-c", DESCRIBE, policy)
        drive_plant(python, policy)
