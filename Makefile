# Each target makes the venv that it needs.
PYTHON ?= python3
TEST = PATH="$(CURDIR)/.venv/bin:$$PATH" .venv/bin/python t/run_tests.py

# How many random histories of the engine each test plays.
export SEEDS ?= 16
# The tests start Python thousands of times, and each start would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check check-long lint unit broker bench clean

demo: .venv-demo/ready
	@.venv-demo/bin/flux-topo demo

check: lint
	@$(TEST) unit broker

# The same tests with more seeds and at larger sizes.
check-long: lint
	@SEEDS=100 JOBS_EACH=40 NODES=16384 SWITCH_JOBS=500 SWITCHES=10 SOAK_JOBS=2000 RELOADS=20 \
		$(TEST) --long unit broker

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

unit: .venv/ready
	@$(TEST) unit

broker: .venv/ready
	@$(TEST) broker

bench: .venv/ready
	.venv/bin/python -m bench $(BENCH)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e '.[dev]'
	touch $@

.venv-demo/ready: pyproject.toml hatch_build.py $(shell find rlite fluxsched_py etc lib -type f -not -name '*.pyc')
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q .
	touch $@

clean:
	rm -rf .venv .venv-demo build dist t/test-results t/trash*
