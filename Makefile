# The front door. Each goal installs what it needs first; `make help` lists the goals.

PYTHON ?= python3
PREFIX ?= /usr/local
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
DEBIAN_DATA := /usr/share/datasets/fashion-mnist
DATA_URL := http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
export CCACHE_BASEDIR ?= $(CURDIR)
# Python may set LC_CTYPE, and the builds that it starts would then miss the cache.
export CCACHE_SLOPPINESS ?= locale
# PoCL would otherwise compile each kernel again for the size of its launch.
export POCL_WORK_GROUP_SPECIALIZATION ?= 0
export PYTHON DATA DEBIAN_DATA CMAKE_ARGS

VENV := build/venv
PEERS := build/peers
C_FILES = $(shell find include src python tests examples -name '*.[ch]')

.NOTPARALLEL:
.PHONY: all install demo demo-python test test-c test-sanitize test-python test-avx512 test-arm \
        test-packaging test-demo test-slow test-large test-random conformance lint format generate bench bench-ranks clean help setup data \
        python-module test-build bytecode test-devices coverage device-module test-kernels

# ---- Set-up. One call covers all the goals, so a user without root gets one command to run. ----

data_needs := $(if $(DATA)$(wildcard build/data/t10k-labels-idx1-ubyte.gz),,dataset)
opencl := opencl clblast
device_needs := $(if $(filter opencl%,$(DEVICE)),$(opencl))
needs.all := cc cmake jansson
needs.install := $(needs.all)
needs.python-module := $(needs.all) python
needs.demo := $(needs.all) zlib $(data_needs) $(device_needs)
needs.demo-python := $(needs.all) python $(data_needs) $(device_needs)
needs.test := $(needs.all) zlib python pkg-config cmocka locales mpich abigail $(opencl)
needs.test-c := $(needs.test)
needs.test-sanitize := $(needs.test)
needs.test-python := $(needs.test)
needs.test-threads := $(needs.all) cmocka
needs.test-soak := $(needs.python-module)
needs.test-large := $(needs.python-module)
needs.test-slow := $(needs.test)
needs.coverage := $(needs.test) gcovr
needs.test-random := $(needs.python-module)
needs.fuzz := $(needs.python-module) cmocka clang
needs.test-avx512 := $(needs.all) pkg-config cmocka locales simde ccache
needs.test-arm := cmake arm-cc qemu locales
needs.test-packaging := $(needs.test) c++ git ccache
needs.test-demo := $(needs.test) $(data_needs)
needs.conformance := $(needs.python-module)
needs.generate := $(needs.python-module) mpich abigail
needs.lint := $(needs.test) clang-format clang-tidy
needs.format := python clang-format
needs.bench := $(needs.all) python c++ $(device_needs)
needs.bench-ranks := $(needs.python-module) mpich iproute2
needs.test-devices := $(needs.python-module) $(opencl)
needs.test-kernels := $(needs.python-module) opencl oclgrind

setup:
	@tools/setup.sh $(sort $(foreach goal,$(or $(MAKECMDGOALS),all),$(needs.$(goal))))

# The copy of the requirements is written last, so an interrupted install starts again.
$(VENV)/requirements.txt: tools/requirements.txt | setup
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@cp $< $@

$(PEERS)/ready: tools/setup_peers.sh | setup
	tools/setup_peers.sh $(PEERS)
	@touch $@

peers := $(if $(PEERS_PYTHON),,$(PEERS)/ready)
peers_python := "$(or $(PEERS_PYTHON),$(PEERS)/bin/python)"

SAMPLES := build/samples
$(SAMPLES)/index: $(addprefix tests/conformance/samples/,record.py calls.py portable.py) $(peers)
	PYTHONPATH=tests/conformance $(peers_python) -m samples.record $(SAMPLES)

data: setup
	@[ -n "$$DATA" ] || [ -d $(DEBIAN_DATA) ] || \
	    tools/fetch.sh $(DATA_URL) tools/fashion-mnist.sha256 build/data || { \
	    echo "Name a folder that has the files in DATA=, or on Debian run:" \
	         "sudo apt-get update && sudo apt-get install -y dataset-fashion-mnist" >&2; exit 1; }

# For the shell to work out, since `data` may have only just installed it.
data_folder := "$${DATA:-$$([ -d $(DEBIAN_DATA) ] && echo $(DEBIAN_DATA) || echo build/data)}"

# ---- Builds. The library takes minutes to compile, so goals share build/release where they can,
# and the builds that cannot (pip's, and the emulated one) get its objects through ccache. ----

# $(call build,FOLDER,CMAKE OPTIONS,TARGETS): all the targets, if none is named.
define build
@cmake -S . -B build/$(1) $(2) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_C_COMPILER_LAUNCHER="$${CMAKE_C_COMPILER_LAUNCHER:-$$(command -v ccache)}" \
    $(CMAKE_ARGS) >/dev/null
@MAKEFLAGS=--no-print-directory cmake --build build/$(1) --parallel $(JOBS) $(if $(3),--target $(3))
endef

with_python := -DCOTAN_BUILD_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/bin/python"
with_tests := -DCOTAN_BUILD_TESTS=ON
with_examples := -DCOTAN_BUILD_EXAMPLES=ON
with_everything := $(with_tests) $(with_examples) $(with_python)
ctest = cd build/$(1) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error
pytest := $(VENV)/bin/python -m pytest -q

.DEFAULT_GOAL := all
all: setup ## build the C library, in build/release
	$(call build,release,,cotan cotan_static)

install: all ## install the library, its headers and its package files under PREFIX=
	cmake --install build/release --prefix "$(PREFIX)"
	@if [ -z "$(DESTDIR)" ] && [ -w /etc/ld.so.cache ]; then PATH="$$PATH:/sbin" ldconfig; fi

# As in an installed package, so that imports are quick even where Python may not write its cache.
bytecode: $(VENV)/requirements.txt
	@$(VENV)/bin/python -m compileall -q python/cotan

python-module: bytecode setup ## build the Python package in place, for PYTHONPATH=python
	$(call build,release,$(with_python),cotan_python)

test-build: bytecode setup
	$(call build,release,$(with_everything))

# A machine with an NVIDIA driver, and NumPy and pytest in its Python, may have no network. So the
# device goals take it as it is, and install nothing. OFFLINE=1 or OFFLINE= decides instead.
OFFLINE ?= $(shell command -v nvidia-smi >/dev/null && $(PYTHON) -c 'import numpy, pytest' \
                   2>/dev/null && echo 1)
on_device := $(filter-out cpu,$(DEVICE))
offline := $(and $(or $(on_device),$(filter test-devices,$(MAKECMDGOALS))),$(OFFLINE))
device_python := $(if $(offline),$(PYTHON),$(VENV)/bin/python)

device-module: $(if $(offline),,python-module)
	$(if $(offline),$(call build,offline,-DCOTAN_PYTHON_ONLY=ON \
	    -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"))

# ---- Running ----

demo_arguments := $(data_folder) $(if $(DEVICE),$(or $(EPOCHS),3) $(DEVICE),$(EPOCHS))

demo: data ## train a network on Fashion-MNIST, from C; see DATA=, EPOCHS= and DEVICE=
	$(call build,release,$(with_examples),fashion_mnist)
	@build/release/examples/fashion_mnist $(demo_arguments)

demo-python: data python-module ## the same, from Python
	@PYTHONPATH=python $(VENV)/bin/python examples/fashion_mnist.py $(demo_arguments)

bench: device-module $(if $(offline),,$(peers)) ## time Cotan beside its peers; see DEVICE= and ARGS=--help
	@PYTHONPATH=python $(device_python) bench/$(if $(on_device),on_device.py $(DEVICE),run.py) \
	    --peers-python $(if $(offline),"$(or $(PEERS_PYTHON),$(PYTHON))",$(peers_python)) $(ARGS)

bench-ranks: python-module $(peers) ## time data-parallel training beside PyTorch's; see ARGS=--help
	@PYTHONPATH=python $(VENV)/bin/python bench/data_parallel.py --peers-python $(peers_python) $(ARGS)

# ---- Checks ----

# The tests keep their compiled kernels out of the user's caches.
tests_of_devices := test-c test-python test-slow coverage test-sanitize test-devices
$(tests_of_devices): export COTAN_CACHE_DIR ?= $(CURDIR)/build/kernel-cache
$(tests_of_devices): export POCL_CACHE_DIR ?= $(CURDIR)/build/pocl-cache

test: test-c test-python ## run the next two

test-c: test-build ## the C tests
	$(call ctest,release)

test-python: test-build ## pytest: the package, the examples, the docs' examples and the tools
	$(pytest) --numprocesses=$(JOBS) --dist=worksteal $(ARGS)

test-sanitize: export ASAN_OPTIONS := detect_leaks=1:allocator_may_return_null=1
test-sanitize: export UBSAN_OPTIONS := print_stacktrace=1
test-sanitize: setup $(VENV)/requirements.txt ## the C tests under ASan and UBSan
	$(call build,sanitize,$(with_tests) $(with_examples) -DCOTAN_SANITIZE=ON \
	    -DCMAKE_C_FLAGS_RELEASE="-O1 -g1")
	$(call ctest,sanitize)
	COTAN_BUILD=build/sanitize $(pytest) tests/examples -m sanitized

.PHONY: test-threads test-soak
test-threads: setup ## several threads training at once, under ThreadSanitizer
	$(call build,threads,$(with_tests) -DCOTAN_PORTABLE_ONLY=ON \
	    -DCMAKE_C_FLAGS_RELEASE="-fsanitize=thread -g1",test_api_threads)
	TSAN_OPTIONS=halt_on_error=1 build/threads/tests/c/test_api_threads

test-soak: python-module ## check that memory stays flat over MINUTES= of changing shapes
	PYTHONPATH=python $(VENV)/bin/python tests/soak/soak.py --minutes $(or $(MINUTES),30)

test-large: python-module ## tensors past 2^31 elements, files past 4 GiB, and work at ten times its size
	$(call build,release,$(with_python),cotan)
	$(pytest) tests/large $(ARGS)

test-slow: test-build ## the whole table of ops in each graph mode, and all C tests of GPU kernels
	$(pytest) --numprocesses=$(JOBS) --dist=worksteal -m slow tests/python $(ARGS)
	$(if $(ARGS),,for name in loop products; do \
	    COTAN_TEST_ALL=1 build/release/tests/c/test_gpu_$$name || exit; done)

# It works on a copy of the tree, since a build puts the Python module beside the sources. Kernels
# get one thread unless a test asks for more: threads that share counters are very slow.
copied := Makefile CMakeLists.txt pyproject.toml README.md bench cmake docs examples include python \
          src tests tools
coverage: setup $(VENV)/requirements.txt ## the share of the lines of src/ that the tests run
	@mkdir -p build/coverage && cd build/coverage && rm -rf $(copied)
	@cp -pR $(copied) build/coverage
	@find build/coverage \( -name '*.gcda' -o -name _C.abi3.so \) -delete
	COTAN_NUM_THREADS=1 $(MAKE) -C build/coverage --keep-going test VENV=../../$(VENV) \
	    CMAKE_ARGS="$(CMAKE_ARGS) -DCOTAN_COVERAGE=ON -DCMAKE_BUILD_TYPE=Coverage" \
	    ARGS="$(or $(ARGS),tests/python tests/distributed)"; tested=$$?; \
	$(VENV)/bin/python tools/line_coverage.py --jobs $(JOBS) build/coverage && exit $$tested

test-devices: device-module ## the tests on CUDA or OpenCL and on the example plug-in, or on DEVICE=
	@cmake -S examples/plugin -B build/devices/examples/plugin -DCMAKE_BUILD_TYPE=Release >/dev/null
	@MAKEFLAGS=--no-print-directory cmake --build build/devices/examples/plugin
	@COTAN_BUILD=build/devices PYTHONPATH=python $(device_python) tools/test_devices.py \
	    --jobs $(JOBS) $(addprefix --device=,$(DEVICE)) $(ARGS)

test-kernels: python-module ## the GPU kernels on Oclgrind, which finds races and stray accesses
	for units in 1 132; do OCLGRIND_COMPUTE_UNITS=$$units \
	    $(pytest) --numprocesses=$(JOBS) --dist=worksteal tests/oclgrind $(ARGS) || exit; done

test-random: python-module ## compare COUNT= random functions, from SEED=, on DEVICE=, compiled and eager
	PYTHONPATH=python:tests/python/graph $(VENV)/bin/python -m fuzz \
	    --count $(or $(COUNT),2000) --seed $(or $(SEED),0) --device $(or $(DEVICE),cpu)

fuzz_seconds := $(or $(SECONDS),60)
fuzz_targets := $(or $(TARGET),safetensors program c-calls python)

.PHONY: fuzz
fuzz: python-module ## fuzz each parser and the APIs for about SECONDS=, or only TARGET=
	$(call build,fuzz,$(with_tests) -DCMAKE_C_COMPILER=clang -DCOTAN_FUZZ=ON -DCOTAN_SANITIZE=ON \
	    -DCOTAN_PORTABLE_ONLY=ON -DCMAKE_C_FLAGS_RELEASE="-O1 -g1",fuzz_safetensors fuzz_program \
	    test_api_bad_calls)
	PYTHONPATH=python:tests/python:tests/python/graph $(VENV)/bin/python tests/fuzz/corpus.py \
	    build/fuzz/corpus
	for target in $(fuzz_targets); do case $$target in \
	    c-calls) COTAN_FUZZ_SECONDS=$(fuzz_seconds) build/fuzz/tests/c/test_api_bad_calls ;; \
	    python) COTAN_FUZZ_SECONDS=$(fuzz_seconds) $(pytest) tests/python/misuse ;; \
	    *) tests/fuzz/run.sh build/fuzz $$target $(fuzz_seconds) ;; \
	    esac || exit; done

test-avx512: setup ## the C tests on emulated AVX-512, for machines that lack it
	$(call build,avx512,$(with_tests) -DCOTAN_EMULATE_AVX512=ON)
	$(call ctest,avx512)

ARM_LIBRARIES := build/arm-libraries
$(ARM_LIBRARIES)/ready: tools/arm_libraries.sh | setup
	tools/arm_libraries.sh $(ARM_LIBRARIES)
	@touch $@

test-arm: $(ARM_LIBRARIES)/ready ## the C tests, built for 64-bit ARM and run under qemu-user
	$(call build,arm,$(with_tests) -DCMAKE_TOOLCHAIN_FILE="$(CURDIR)/cmake/aarch64.cmake" \
	    -DCMAKE_FIND_ROOT_PATH="$(CURDIR)/$(ARM_LIBRARIES)")
	$(call ctest,arm)

test-packaging: test-build ## install with pip and CMake, and use the result outside the checkout
	$(pytest) tests/packaging $(ARGS)

test-demo: data test-build ## check the accuracy that both demos reach
	FASHION_MNIST=$(data_folder) $(pytest) tests/demo $(ARGS)

conformance: python-module $(SAMPLES)/index ## compare with PyTorch: its samples, whole models, files
	PYTHONPATH=python:tests/conformance $(VENV)/bin/python -m samples.replay $(SAMPLES) $(ARGS)
	$(if $(ARGS),,$(peers_python) -m pytest -q tests/conformance)

lint: $(VENV)/requirements.txt setup ## check formatting, types, static analysis and the layers
	@clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(call build,release,$(with_everything),cotan)
	$(VENV)/bin/python tools/check_layers.py build/release
	$(VENV)/bin/python tools/tidy.py build/release

format: $(VENV)/requirements.txt setup ## format the C and Python sources
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --quiet --select I --fix
	$(VENV)/bin/ruff format

generate: python-module ## refresh the type stubs and the references, and record new public names
	PYTHONPATH=python $(VENV)/bin/python tools/generate_stubs.py
	$(VENV)/bin/python tools/c_reference.py
	PYTHONPATH=python $(VENV)/bin/python tools/python_reference.py
	$(VENV)/bin/python tools/check_c_api.py --update
	PYTHONPATH=python $(VENV)/bin/python tools/check_python_api.py --update

clean: ## remove what was built, but keep the downloads: tools, peers and data
	rm -rf $(filter-out $(VENV) $(PEERS) $(ARM_LIBRARIES) build/data,$(wildcard build/*)) dist python/cotan/*.so

help: ## show this list
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-19s%s\n", $$1, $$2 }'
