PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
EXTRAS := .[dev,litert,onnx,video]

.PHONY: install demo test test-slow lint format lock

install: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg setup.py requirements.lock
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '$(EXTRAS)'
	touch $@

demo: install
	$(BIN)/tfinvauto demo --run_dir=runs/demo_invauto
	$(BIN)/tfcdaae demo --run_dir=runs/demo_cdaae

test: lint
	$(BIN)/pytest --quiet --numprocesses=2 --dist=loadfile -m "not slow"

test-slow: install
	$(BIN)/pytest --quiet -m slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

# Pins whatever .venv holds now.
lock:
	$(BIN)/pip freeze --exclude-editable > requirements.lock
