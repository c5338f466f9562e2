PYTHON ?= python3
LOGS ?= build/gpu-check
DEV := .venv/bin
DEMO := .venv-demo/bin
REHEARSAL := .venv-rehearsal/bin
# The builds look for ninja on PATH.
IN_DEV := PATH="$(CURDIR)/$(DEV):$$PATH"

.PHONY: demo test bench build sanitize lint gpu-check gpu-rehearsal arm-check wheel package-check

# Installs the package as a user would.
demo: $(DEMO)/.installed
	$(DEMO)/python examples/demo.py

test: build
	$(IN_DEV) python tests/emulator/build.py
	$(IN_DEV) python -m pytest -q

# qpth runs under numpy 2, though it asks for an older one.
bench: build
	$(DEV)/pip install --quiet cvxpy
	$(DEV)/pip install --quiet --no-deps qpth
	$(IN_DEV) python -m bench.micro

build: $(DEV)/.installed
	$(IN_DEV) python setup.py --quiet build_ext --inplace

# The CUDA sources on the emulator, under AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize: build
	$(IN_DEV) python tests/emulator/build.py --sanitize --run pytest -q -k emulated -m "not heavy and not slow"

lint: $(DEV)/.installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' \
		| xargs $(DEV)/clang-format --dry-run --Werror

# Offline, with the torch that is already there.
gpu-check:
	$(PYTHON) tools/gpu_check.py --logs "$(LOGS)"

# The same script on the emulator, with only the packages that it is said to need.
gpu-rehearsal: build $(REHEARSAL)/.installed
	PATH="$(CURDIR)/$(REHEARSAL):$$PATH" python tools/gpu_check.py --rehearse --logs "$(LOGS)"

# Linux on Arm, cross-compiled and run under qemu-user.
arm-check: $(DEV)/.installed
	$(IN_DEV) tools/arm_check.sh

wheel:
	PYTHON="$(PYTHON)" tools/wheel.sh

# Installs the last commit by every route, into fresh environments.
package-check:
	$(PYTHON) tools/package_check.py

$(DEV)/.installed: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --requirement requirements-dev.txt
	touch $@

$(REHEARSAL)/.installed: requirements-gpu.txt requirements-dev.txt
	$(PYTHON) -m venv .venv-rehearsal
	$(REHEARSAL)/pip install --quiet --constraint requirements-dev.txt --requirement requirements-gpu.txt
	touch $@

$(DEMO)/.installed: setup.py setup_cuda.py pyproject.toml $(shell find csrc vcfast -type f -not -name '*.pyc' -not -name '*.so')
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/pip install --quiet --constraint requirements-dev.txt .
	touch $@
