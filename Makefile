PYTHON ?= python3
# Packages are installed without bytecode, so that only the modules in use are compiled, and those once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test bench

demo: .venv-demo/ready
	.venv-demo/bin/python benchmarks/demo.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n 2 --dist worksteal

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
