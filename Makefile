# Each target builds what it needs. PYTHON must be 3.11 or newer.
PYTHON ?= python3

# The first interpreter of a version on PATH or in pyenv; empty if this machine has none.
python_of = $(shell for python in python$(1) $$(pyenv root 2>/dev/null)/versions/$(1).*/bin/python; do \
	$$python -c 'import sys; print(sys.executable)' 2>/dev/null && break; done)
PYTHON310 ?= $(call python_of,3.10)
PYTHON313 ?= $(call python_of,3.13)

# A strict editable install links each file, so it is done again whenever one is added or removed.
FILES := $(firstword $(shell find cli export firmware report runtime sim train -type f -not -name '*.pyc' | sort | cksum))
# $(call install,interpreter,extras and pins) builds the environment that holds the target.
define install
	$(if $(1),,$(error $(@D) needs a Python that this machine lacks: set PYTHON310 or PYTHON313))
	test -x $(@D)/bin/pip || $(1) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile 'pip>=23.1'
	$(@D)/bin/pip install --quiet --no-compile --constraint constraints.txt --config-settings editable_mode=strict --editable $(2)
	touch $@
endef

COMMA := ,
PINS := pyproject.toml constraints.txt
DEMO := .venv/demo-$(FILES)
DEV := .venv/dev-$(FILES)
STOCK := .venv-stock/ready-$(FILES)
OLDEST := .venv-oldest/ready-$(FILES)
NEWEST := .venv-newest/ready-$(FILES)
OMNISAFE := .venv-omnisafe/ready

.PHONY: demo test lint test-robot test-installs endurance fuzz benchmarks policy clean
.NOTPARALLEL:

demo: $(DEMO)
	.venv/bin/safestep demo

test: $(DEV) $(if $(PYTHON310),$(STOCK) $(OLDEST))
	SAFESTEP_OLDEST_PYTHON=$(CURDIR)/.venv-oldest/bin/python .venv/bin/pytest -q -n 3 --dist worksteal
	$(if $(PYTHON310),.venv-stock/bin/pytest -q tests/stock,@echo "No Python 3.10: skipped tests/stock, and compared the tasks with recorded traces.")

lint: $(DEV)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# The robot's install: on the oldest and newest Python, and on an emulated Raspberry Pi 4.
ROBOT_TESTS := -q -n 3 tests/runtime tests/firmware hil_tests -k "not plant and not cortex"
test-robot: $(DEV) $(OLDEST) $(NEWEST)
	SAFESTEP_REQUIRE_ALL= .venv-oldest/bin/pytest $(ROBOT_TESTS)
	SAFESTEP_REQUIRE_ALL= .venv-newest/bin/pytest $(ROBOT_TESTS)
	.venv/bin/python -m hil_tests.emulated_pi policies/SafetyPointGoal1-v0.onnx policies/SafetyHumanoidVelocity-v1.onnx

test-installs: $(DEV)
	.venv/bin/pytest -q tests/installs.py

endurance: $(DEV)
	.venv/bin/python -m tests.runtime.endurance

fuzz: $(DEV)
	.venv/bin/python -m tests.firmware.fuzz

benchmarks: $(DEV) $(STOCK) $(OMNISAFE)
	for name in training overhead stepping exporting commands controller daemon link logs; do .venv/bin/python -m benchmarks.$$name || exit; done

# make policy NAME=SafetyPointGoal1-v0
policy: $(DEV) $(STOCK)
	.venv/bin/python -m benchmarks.policies $(NAME)

clean:
	rm -rf .venv .venv-* build dist *.egg-info

$(DEMO): $(PINS)
	$(call install,$(PYTHON),'.[train]')
$(DEV): $(PINS)
	$(call install,$(PYTHON),'.[dev]')
$(STOCK): $(PINS)
	$(call install,$(PYTHON310),'.[train$(COMMA)test]')
$(OLDEST): $(PINS)
	$(call install,$(PYTHON310),'.[test]' numpy==1.23.5 onnxruntime==1.16.3)
$(NEWEST): $(PINS)
	$(call install,$(PYTHON313),'.[test]')
$(OMNISAFE): benchmarks/omnisafe-requirements.txt
	$(PYTHON310) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
