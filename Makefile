PYTHON ?= python3
# Packages are installed without bytecode, so that only the modules in use are compiled, and those once.
unexport PYTHONDONTWRITEBYTECODE

NEWEST ?= 3.14
QEMU ?= qemu-aarch64-static
TESTS ?= $(addprefix tests/,frontend syntax engine planner codegen runtime formula)

.PHONY: demo test test-newest test-avx2 test-aarch64 bench

demo: .venv-demo/ready
	.venv-demo/bin/python benchmarks/demo.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n 2 --dist worksteal

# The compiler's tests elsewhere. Interpreters come from conda-forge, through micromamba.
test-newest: .venv-python$(NEWEST)/ready
	.venv-python$(NEWEST)/bin/python -m pytest -q $(TESTS)

test-avx2: .venv-test/ready
	TAUT_CPU=x86-64-v3 .venv-test/bin/pytest -q $(TESTS)

test-aarch64: .venv-aarch64/ready
	QEMU=$(QEMU) scripts/python-aarch64 -m pytest -q $(TESTS)

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/race.py

install-demo := -e .
install-test := -e ".[test]" torch==2.13.0
install-bench := -e ".[bench]" torch==2.13.0

.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile $(install-$*)
	touch $@

.venv-python$(NEWEST)/ready: pyproject.toml
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=$(NEWEST) pip
	$(@D)/bin/python -m pip install --quiet --no-compile -e ".[test-compiler]"
	touch $@

.venv-aarch64/ready: pyproject.toml
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge --platform linux-aarch64 \
		python=3.12 sysroot_linux-aarch64
	$(PYTHON) -m pip install --quiet --no-compile --target $(@D)/site-packages --only-binary :all: --python-version 3.12 \
		$(foreach glibc,17 24 26 27 28,--platform manylinux_2_$(glibc)_aarch64) --platform manylinux2014_aarch64 ".[test-compiler]"
	touch $@
