# Each target sets up what it needs in .venv, from the dependency groups of pyproject.toml.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
EXTRAS_test := [cli,cuda,dask,jax,onnx,torch]
EXTRAS_bench := [dask]
EXTRAS_bench-gpu := [cuda]

.PHONY: demo test test-arm test-arm-quick lint bench bench-gpu accuracy clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# On NEON, under QEMU unless this machine is Arm. `neonx` is vectors wider than NEON's own.
ARM_PYTEST := NATIVE_PYTHON=$(abspath $(BIN))/python build/arm/bin/python -m pytest \
	-p tests.cross_compiling -p no:cacheprovider
ARM_TESTS := native_runtime same_bits pool_kernels concat_split every_operator activation_arrays \
	against_arm pool_cases pool_gradients pool_indices pool_quantized unpool

test-arm: build/arm/bin/python
	$(ARM_PYTEST) $(ARM_TESTS:%=tests/test_%.py) -k "not neonx" $(ARGS)

test-arm-quick: build/arm/bin/python
	$(ARM_PYTEST) tests/test_native_runtime.py tests/test_same_bits.py -k "not float" $(ARGS)

build/arm/bin/python: tools/arm-python $(VENV)/ready
	tools/arm-python build/arm $(BIN)/python
	touch $@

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
