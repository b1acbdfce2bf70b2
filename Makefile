# Each target sets up what it needs in .venv, from the dependency groups of pyproject.toml.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Python compiles and keeps the few modules that get imported, which is quicker than compiling all.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
EXTRAS_test := [cli]
EXTRAS_test-all := [cli,cuda,dask,geo,jax,onnx,s3,torch]
EXTRAS_test-gpu := [cuda]
EXTRAS_bench := [cli]
EXTRAS_bench-gpu := [cuda]

.PHONY: demo test test-all test-gpu test-arm test-arm-quick lint bench bench-gpu accuracy clean
.PHONY: test-windows test-windows-quick test-export test-oldest
.DELETE_ON_ERROR:
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test: $(VENV)/has-test
	$(PYTEST) --tier=quick $(ARGS)

test-all: $(VENV)/has-test-all
	$(PYTEST) --tier=slow $(ARGS)

test-gpu: $(VENV)/has-test-gpu
	$(BIN)/python -m pytest --tier=gpu $(ARGS)

# On NEON, under QEMU unless this machine is Arm. `neonx` is vectors wider than NEON's own.
ARM_PYTEST := NATIVE_PYTHON=$(abspath $(BIN))/python build/arm/bin/python -m pytest \
	-p tests.helpers.cross_compiling -p no:cacheprovider
ARM_TESTS := ir/test_same_bits ops/test_every_operator ops/concat/test_concat_split \
	ops/elementwise/test_arrays ops/pool/test_cases ops/pool/test_indices ops/pool/test_kernels \
	ops/pool/test_mode_pool ops/pool/test_order_kernels ops/pool/test_quantized \
	ops/pool_grad/test_gradients \
	ops/unpool/test_against_arm ops/unpool/test_expanding_kernels ops/unpool/test_unpool \
	runtime/test_native_runtime

test-arm: build/arm/bin/python
	$(ARM_PYTEST) $(ARM_TESTS:%=tests/%.py) -k "not neonx" $(ARGS)

test-arm-quick: build/arm/bin/python
	$(ARM_PYTEST) tests/runtime/test_native_runtime.py \
		"tests/ir/test_same_bits.py::test_neon_has_the_bits_of_avx2[quick]" $(ARGS)

build/arm/bin/python: tools/arm-python tools/unpack-debs $(VENV)/ready
	tools/arm-python build/arm $(BIN)/python
	touch $@

# On Windows' own Python, under Wine. The comparison of bits runs here, and starts that Python.
WINDOWS_PYTEST := build/windows/bin/python -m pytest -p no:cacheprovider
WINDOWS_BITS := WINDOWS_PYTHON=$(abspath build/windows/bin/python) $(BIN)/python -m pytest
WINDOWS_BITS_TEST := tests/ir/test_same_bits.py::test_windows_has_the_bits_of_linux

test-windows: build/windows/bin/python $(VENV)/has-test
	$(WINDOWS_BITS) $(WINDOWS_BITS_TEST)
	$(WINDOWS_PYTEST) --tier=quick $(ARGS)

test-windows-quick: build/windows/bin/python $(VENV)/has-test
	$(WINDOWS_BITS) "$(WINDOWS_BITS_TEST)[quick]"
	$(WINDOWS_PYTEST) tests/runtime tests/cli/test_command.py --tier=quick \
		-k "second_process or at_once or changes_no_bit or stack or info or clearing or options_are" $(ARGS)

build/windows/bin/python: tools/windows-python tools/unpack-debs | $(VENV)/created
	tools/windows-python build/windows $(BIN)/python

# Exported objects, in C programs for Arm and Windows and on older x86 CPUs, all emulated.
QEMU := $(abspath build/arm/qemu/usr/bin)/qemu

test-export: build/arm/bin/python build/arm-cc/cc build/windows/bin/python build/windows-cc/cc \
		$(VENV)/has-test
	CC=$(abspath build/arm-cc/cc) EMULATOR="$(QEMU)-aarch64-static -cpu cortex-a72" \
		$(ARM_PYTEST) tests/export/test_programs.py -k every_operator $(ARGS)
	WINDOWS_CC=$(abspath build/windows-cc/cc) QEMU_X86=$(QEMU)-x86_64-static \
		$(WINDOWS_BITS) tests/export/test_programs.py -k "windows or emulated" $(ARGS)

build/arm-cc/cc: tools/cross-compiler tools/unpack-debs
	tools/cross-compiler $(@D) aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross

build/windows-cc/cc: tools/cross-compiler tools/unpack-debs
	tools/cross-compiler $(@D) x86_64-w64-mingw32-gcc-win32 gcc-mingw-w64-x86-64-win32

# With the oldest release that each bound in pyproject.toml allows. PyTorch's is several gigabytes.
test-oldest: $(VENV)/has-oldest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip compile --quiet --python build/oldest --resolution lowest-direct --all-extras \
		--only-binary :all: pyproject.toml >build/oldest/pins.txt
	$(BIN)/uv pip install --quiet --python build/oldest --requirements build/oldest/pins.txt \
		--group test --group demo --editable . \
		expecttest onnxruntime huggingface_hub safetensors nvidia-cuda-nvcc
	build/oldest/bin/python -m pytest --tier=quick $(ARGS)
	build/oldest/bin/python -m pytest tests/torch tests/jax tests/onnx $(ARGS)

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
	rm -rf $(VENV) .venv-all build dist

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	touch $@

$(VENV)/ready: pyproject.toml $(VENV)/created
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-%: pyproject.toml $(VENV)/created
	$(INSTALL) --group $* --editable ".$(EXTRAS_$*)"
	touch $@
