PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo
PROVIDER := .venv-provider
NATIVE := $(wildcard rocmfix/runners/simulator/native/*/*.[ch]pp examples/*.cpp)
# The C++ example needs it, and a simulator that rocmfix 0.1.0 installed lacks it.
API_HEADER := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rocmfix/runtime/simulator/usr/include/migraphx/migraphx.h

.PHONY: demo test test-all lint gpu-test bench docs runtime

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV) || { tools/install-system-packages python3-venv && $(PYTHON) -m venv $(VENV); }
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# ONNX Runtime with the MIGraphX provider would overwrite the plain one, so it has an environment of its own.
$(PROVIDER)/.installed: tests/provider/requirements.txt | $(VENV)/.installed
	$(PYTHON) -m venv $(PROVIDER)
	$(PROVIDER)/bin/pip install --quiet numpy flatbuffers packaging
	$(PROVIDER)/bin/pip install --quiet --no-deps --require-hashes --requirement $<
	touch $@

# The tests need the simulator, so the flag makes it an error to go without.
runtime: $(VENV)/.installed
	command -v gpgv >/dev/null || command -v sqv >/dev/null || tools/install-system-packages gpgv
	$(BIN)/python -m compileall -q rocmfix
	$(BIN)/rocmfix runtime install --simulator
	test -e "$(API_HEADER)" || $(BIN)/rocmfix runtime install --simulator --force

# Two models. One aborts in MIGraphX's parser: check it, run the command that the check prints, then deploy and run it.
# The other passes on ref, and gives wrong labels only in the GPU pipeline.
demo: runtime
	rm -rf $(DEMO) && mkdir -p $(DEMO)
	$(BIN)/python -m fixtures.cases $(DEMO) torch_slice_assign_concat topk_labels_int64
	cd $(DEMO) && mv torch_slice_assign_concat.onnx model.onnx && mv topk_labels_int64.onnx detector.onnx
	cd $(DEMO) && { $(abspath $(BIN))/rocmfix check model.onnx --shape x=1,640,84 >report.txt; test $$? = 1; } && cat report.txt
	cd $(DEMO) && PATH="$(abspath $(BIN)):$$PATH" sh -exc "$$(tail -n 1 report.txt)"
	cd $(DEMO) && $(abspath $(BIN))/rocmfix deploy model.onnx --shape x=1,640,84 -o package
	cd $(DEMO) && $(abspath $(BIN))/python -c 'import numpy; numpy.savez("inputs.npz", x=numpy.ones((1, 640, 84), "f"))'
	cd $(DEMO) && $(abspath $(BIN))/rocmfix run package --inputs inputs.npz -o outputs.npz
	cd $(DEMO) && $(abspath $(BIN))/rocmfix check detector.onnx --target ref
	cd $(DEMO) && { $(abspath $(BIN))/rocmfix check detector.onnx --arch MI210; test $$? = 1; }

test: runtime $(PROVIDER)/.installed
	$(BIN)/pytest -n auto --dist worksteal -q -rs

test-all: runtime $(PROVIDER)/.installed
	$(BIN)/pytest -n auto --dist worksteal -q -rs --all

# The C++ is checked by the compiler that builds it, which comes with the simulator.
lint: runtime
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/python tools/lint_native.py

gpu-test: $(VENV)/.installed
	$(BIN)/pytest --all -m gpu -ra --junitxml build/gpu-results.xml

bench: runtime
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks

docs: $(VENV)/.installed
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tests.report.schema
