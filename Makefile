# Each target sets up what it needs in .venv, from the dependency groups of pyproject.toml.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
EXTRAS_test := [cli,cuda,dask,jax,onnx,torch]
EXTRAS_bench := [dask]
EXTRAS_bench-gpu := [cuda]

.PHONY: demo test test-arm lint bench bench-gpu accuracy clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# The tests that need no framework and start no process, on NEON under QEMU.
ARM_TESTS ?= $(addprefix tests/test_,$(addsuffix .py,against_arm concat_split every_operator \
	pool_cases pool_gradients pool_kernels pool_quantized unpool))

test-arm: build/arm/python
	build/arm/python -m pytest -p no:cacheprovider $(ARM_TESTS) -k "not neonx" $(ARGS)

build/arm/python: tools/arm-python $(VENV)/ready
	tools/arm-python build/arm "$(BIN)/python -m pip"

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(VENV)/has-bench-gpu
	$(BIN)/python -m benchmarks.gpu $(ARGS)

accuracy: $(VENV)/ready
	$(BIN)/python tools/sweep.py $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/ready
	$(BIN)/python -m pip install --quiet --group $* --editable ".$(EXTRAS_$*)"
	touch $@
