PYTHON ?= python3
VENV ?= .venv
# The version that the tests are run with. The package itself accepts a range.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test test-slow lint bench clean

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

test-slow: $(READY)
	$(BIN)/pytest --quiet -m slow

# mypy cannot follow setuptools' package-dir, so it checks the package as it is installed.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet .
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -Rp tf2torch build/typecheck/ && cp -Rp templates build/typecheck/tf2torch/
	cd build/typecheck && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache

# The peers pin versions of their own, so they get their own environment. MediaPipe's package is
# there only for a model that it holds.
FACE_DETECTOR := .venv-peers/models/mediapipe/modules/face_detection/face_detection_short_range.tflite
.venv-peers/.ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	.venv-peers/bin/pip install --quiet --no-deps --python-version 3.11 --only-binary :all: --target .venv-peers/models mediapipe==0.10.21
	touch $@

bench: $(READY) .venv-peers/.ready
	$(BIN)/python benchmarks/run.py --peers .venv-peers/bin/python --tflite $(FACE_DETECTOR) $(ARGS)

clean:
	rm -rf build dist $(VENV) .venv-peers .mypy_cache .ruff_cache .pytest_cache
