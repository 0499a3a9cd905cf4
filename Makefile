# Each target makes the venv that it needs.
PYTHON ?= python3

.PHONY: demo check lint unit broker bench clean

demo: .venv-demo/ready
	@.venv-demo/bin/flux-topo demo

check: lint unit broker

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

unit: .venv/ready
	.venv/bin/pytest -q

broker: .venv/ready
	PATH="$(CURDIR)/.venv/bin:$$PATH" sh t/run-sharness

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
