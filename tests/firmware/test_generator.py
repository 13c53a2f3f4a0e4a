"""`safestep firmware`, and the compilers that users give its output to."""

import os
import subprocess
from pathlib import Path

import pytest

from safestep.runtime.manifest import Channel
from tests.commands import safestep
from tests.firmware.boards import compile_firmware, manifest_of, require
from tests.policy_files import make_policy

ARDUINO_MAKEFILE = Path("/usr/share/arduino/Arduino.mk")


def test_the_example_sketch_compiles_for_an_uno(tmp_path):
    require("avr-gcc", "make")
    if not ARDUINO_MAKEFILE.exists():
        pytest.skip("needs arduino-mk and arduino-core-avr")
    safestep("firmware", make_policy(tmp_path / "policy.onnx", observations=60), "--out", tmp_path / "safestep")
    sketch = tmp_path / "safestep/examples/Rover"
    settings = ["BOARD_TAG=uno", f"USER_LIB_PATH={tmp_path}", "ARDUINO_LIBS=safestep EEPROM"]
    environment = os.environ | {"CPPFLAGS": "-DDECIMAL_DIG=__DECIMAL_DIG__", "MAKEFLAGS": "", "MAKELEVEL": ""}
    subprocess.run(["make", "-s", "-f", ARDUINO_MAKEFILE, *settings], cwd=sketch, env=environment, check=True)
    assert list(sketch.glob("build-uno/*.hex.sizeok"))


def test_running_it_again_replaces_the_header_and_keeps_an_edited_sketch(tmp_path):
    safestep("firmware", make_policy(tmp_path / "a.onnx", observations=3), "--out", tmp_path)
    (sketch := tmp_path / "examples/Rover/Rover.ino").write_text("mine")
    done = safestep("firmware", make_policy(tmp_path / "b.onnx", observations=60), "--out", tmp_path)
    assert "205334 baud" in done.stdout
    assert "#define SAFESTEP_OBSERVATIONS 60" in (tmp_path / "src/safestep_policy.h").read_text()
    assert sketch.read_text() == "mine"


def test_any_name_stays_text_and_bounds_stay_exact(tmp_path):
    names = ["*/ #error /*", "a b", "a-b", "a_b__1", "??/", "\n#error\\", "größe", "", "left wheel"]
    manifest = manifest_of(
        env_id="*/\n#error",
        observations=tuple(Channel(name, name, 0, 1) for name in names),
        actions=(Channel("low", "", -1e-7, 0.1), Channel("high", "", -3e20, 16777216)),
    )
    (tmp_path / "main.c").write_text("""
        #include "safestep.h"
        int main(void) {
            const float low[] = SAFESTEP_ACTION_LOW, high[] = SAFESTEP_ACTION_HIGH;
            return !(SAFESTEP_OBSERVATION_LEFT_WHEEL == 8 && SAFESTEP_OBSERVATION_A_B__2 == 2 && SAFESTEP_COST_HEAT == 1
                && low[SAFESTEP_ACT_LOW] == -1e-7f && high[0] == 0.1f && low[1] == -3e20f && high[1] == 16777216.0f);
        }\n""")
    assert subprocess.run([compile_firmware(manifest, tmp_path, [tmp_path / "main.c"], flags=[])]).returncode == 0


def test_the_library_calls_nothing_but_memcpy_and_memset(tmp_path):
    require("arm-none-eabi-nm")
    flags = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os", "-r", "-nostdlib"]
    library = compile_firmware(manifest_of(), tmp_path, [], "arm-none-eabi-gcc", flags)
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", library], text=True).split()
    assert {name for name in needed if not name.startswith("__aeabi_")} in ({"memset"}, {"memcpy", "memset"})
