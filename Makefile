PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEV_INSTALLED := .venv/.dev-installed

.PHONY: run test test-quick lint docs check-install benchmark

run: $(INSTALLED)
	$(BIN)/accelerate launch run.py recipe=po.yaml

test: $(DEV_INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-quick: $(DEV_INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/unlearn keys > docs/keys.md

check-install: $(DEV_INSTALLED)
	$(BIN)/pytest tests/installed.py -k $(or $(FROM),wheel)

benchmark: $(DEV_INSTALLED)
	$(BIN)/python -m torch.utils.collect_env | grep -E 'PyTorch version|Model name|^CPU\(s\)|^GPU'
	for name in rates training sweep evaluation erasure commands tables indexing; do $(BIN)/python benchmarks/$$name.py || exit; done

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(BIN)/pip install --editable ".[dev]"
	touch $@
