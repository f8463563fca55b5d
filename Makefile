PYTHON ?= python3
# Packages are installed without bytecode, so that only the modules in use are compiled, and those once.
unexport PYTHONDONTWRITEBYTECODE

OLDEST ?= 3.11
NEWEST ?= 3.14
QEMU ?= qemu-aarch64-static
TESTS ?= $(addprefix tests/,frontend syntax engine planner codegen runtime formula)
QUICK := tests/syntax/test_source.py $(foreach name,python loops lists effects errors,tests/frontend/test_$(name).py)

.PHONY: demo test test-ends test-newest test-avx2 test-aarch64 test-windows bench

demo: .venv-demo/ready
	.venv-demo/bin/python benchmarks/demo.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	$(MAKE) --no-print-directory test-ends
	.venv-test/bin/pytest -q -n 2 --dist worksteal

# A quick pass of the front end on the oldest and the newest Python, but for the one that runs all the tests.
# One that cannot be installed here is left out, with a message.
test-ends: .venv-test/ready
	@for version in $(OLDEST) $(NEWEST); do \
		case $$(.venv-test/bin/python --version) in "Python $$version."*) continue;; esac; \
		if $(MAKE) --silent .venv-python$$version/ready; then \
			echo "The front end on Python $$version:"; \
			.venv-python$$version/bin/python -m pytest -q $(QUICK) || exit; \
		else \
			echo "Python $$version could not be set up, so its pass is left out. It needs python$$version or micromamba."; \
		fi; \
	done

# The compiler's tests elsewhere. An interpreter that is not on the path comes from conda-forge, through micromamba.
test-newest: .venv-python$(NEWEST)/ready
	.venv-python$(NEWEST)/bin/python -m pytest -q $(TESTS)

test-avx2: .venv-test/ready
	TAUT_CPU=x86-64-v3 .venv-test/bin/pytest -q $(TESTS)

test-aarch64: .venv-aarch64/ready
	QEMU=$(QEMU) scripts/python-aarch64 -m pytest -q $(TESTS)

test-windows: .venv-windows/ready
	scripts/python-windows -m pytest -q $(TESTS)

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/race.py

install-demo := -e .
install-test := -e ".[test]" torch==2.13.0
install-bench := -e ".[bench]" torch==2.13.0

.PRECIOUS: .venv-%/ready .venv-python%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --no-compile $(install-$*)
	touch $@

.venv-python%/ready: pyproject.toml
	rm -rf $(@D)
	python$* -m venv $(@D) 2>/dev/null || { rm -rf $(@D); \
		micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --channel conda-forge python=$* pip; }
	$(@D)/bin/python -m pip install --quiet --no-compile -e ".[test-compiler]"
	touch $@

.venv-aarch64/ready: pyproject.toml
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge --platform linux-aarch64 \
		python=3.12 sysroot_linux-aarch64
	$(PYTHON) -m pip install --quiet --no-compile --target $(@D)/site-packages --only-binary :all: --python-version 3.12 \
		$(foreach glibc,17 24 26 27 28,--platform manylinux_2_$(glibc)_aarch64) --platform manylinux2014_aarch64 ".[test-compiler]"
	touch $@

# pip judges markers by this machine, so it has to be told of colorama and tzdata.
.venv-windows/ready: pyproject.toml
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge --platform win-64 python=3.12
	$(PYTHON) -m pip install --quiet --no-compile --target $(@D)/Lib/site-packages --only-binary :all: --python-version 3.12 \
		--platform win_amd64 ".[test-compiler]" colorama tzdata
	touch $@
