PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/release
BIN := $(abspath $(VENV))/bin
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
export PATH := $(BIN):$(abspath build/tools/bin):$(PATH)

PROTOS := $(wildcard proto/maskwire_proto/v1/*.proto)
NATIVE_SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h')
protoc = $(BIN)/python -m grpc_tools.protoc -Iproto --python_out=$(1) --mypy_out=quiet:$(1) $(PROTOS)

.PHONY: demo check-gpu sanitized-build sanitize fuzz check-deploy loadtest help build test lint format stubs redis-server

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(VENV)/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-build-isolation --config-settings=wheel.cmake=false -r requirements-dev.txt -e '.[all]'
	touch $@

build: $(VENV)/installed ## Make the virtual environment and compile the native modules in place
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(BIN)/python --log-level=WARNING
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS)
	$(BIN)/cmake --install $(BUILD) --prefix .

redis-server:
	@scripts/install-redis

test: build redis-server ## Run the tests
	@scripts/install-tools grpcurl=grpcurl jq=jq || echo "The test of docs/protocol.md will be skipped."
	$(BIN)/pytest

lint: $(VENV)/installed ## Check style, types and that the stubs match the .proto files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)
	rm -rf build/stubs && mkdir -p build/stubs
	$(call protoc,build/stubs)
	$(BIN)/python scripts/generate-fields | diff - native/fields.h
	cd build/stubs && for stub in maskwire_proto/v1/*; do diff -q $$stub ../../proto/$$stub || exit 1; done

format: $(VENV)/installed ## Format the Python and C++ sources
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

stubs: $(VENV)/installed ## Regenerate the Python stubs and native/fields.h from the .proto files
	$(call protoc,proto)
	$(BIN)/python scripts/generate-fields > native/fields.h

.PHONY: format-digests
format-digests: build ## Record the bytes of programs, stored indices and states under the present format version
	PYTHONPATH=tests $(BIN)/python -m engine.test_format_version

.PHONY: docs
docs: build ## Build the manual as a searchable site, in build/site. A broken link fails it
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	cp build/site/README.html build/site/index.html

demo: build ## Have a small model follow a Pydantic model and a regex, with masks from a local service
	$(BIN)/python examples/demo.py

check-gpu: build ## Check the GPU's masking kernel against torch and time it; without a GPU, only check it
	$(BIN)/python -m benchmarks.gpu_masks

FLOORS ?= oldest newest
.PHONY: check-floors
check-floors: $(VENV)/installed redis-server ## Run the tests, or FLOORS_TESTS, on the oldest versions and on the newest Python
	for end in $(FLOORS); do $(BIN)/python scripts/check_floors.py $$end $(FLOORS_TESTS) || exit; done

check-deploy: build redis-server ## Install the Helm chart on a local kube-apiserver, and run the Dockerfile's steps
	scripts/install-tools helm=kubernetes-helm kubectl=kubernetes-client kube-apiserver=kubernetes-server etcd=etcd \
		docker-compose=docker-compose
	$(BIN)/pytest deploy

loadtest: build redis-server ## Run the locust scenarios against a local service, and write build/loadtest
	$(BIN)/python -m loadtests.run $(LOADTEST_ARGS)

# Python is not built with the sanitizers, so their runtime is preloaded, and it frees too little to look for leaks.
SANITIZED := build/sanitize
comma := ,
sanitized_pytest = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:abort_on_error=1 UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1 \
	MASKWIRE_NATIVE_DIR=$(SANITIZED)/modules $(BIN)/pytest -p support.other_build -q
FUZZ_SECONDS ?= 600
FUZZ_SEED ?= $(shell date +%s)
FUZZ_TESTS ?= tests/engine/test_fuzz.py tests/automata/test_fuzz.py tests/server/test_fuzz.py

sanitized-build: $(VENV)/installed
	$(call build_apart,$(SANITIZED),$(BIN)/python,-DCMAKE_BUILD_TYPE=None -DMASKWIRE_SANITIZE=address$(comma)undefined)

# It leaves out tests that spend their time in Python or in another process, on paths that the rest also take.
sanitize: sanitized-build ## Run the native modules' tests under AddressSanitizer and UBSan (Linux, GCC)
	$(sanitized_pytest) --capture=sys tests/engine tests/automata/test_automaton.py $(FUZZ_TESTS) \
		-k "not (grpc or real_tokenizer or test_schemas or test_guides or (test_budget and smallest))"

# GCC's runtime cannot start under the wider address randomisation of newer kernels.
.PHONY: sanitize-threads
sanitize-threads: $(VENV)/installed ## Run the threaded tests under ThreadSanitizer (Linux, GCC)
	$(call build_apart,build/threads,$(BIN)/python,-DCMAKE_BUILD_TYPE=None -DMASKWIRE_SANITIZE=thread)
	setarch --addr-no-randomize env OPENBLAS_NUM_THREADS=1 TSAN_OPTIONS=halt_on_error=1 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libtsan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		MASKWIRE_NATIVE_DIR=build/threads/modules $(BIN)/pytest -p support.other_build -q --capture=sys tests/engine/test_threads.py

fuzz: sanitized-build ## Fuzz each reader in turn for FUZZ_SECONDS, under the sanitizers
	MASKWIRE_FUZZ_SECONDS=$(FUZZ_SECONDS) MASKWIRE_FUZZ_SEED=$(FUZZ_SEED) $(sanitized_pytest) -s $(FUZZ_TESTS)

.PHONY: wheel check-install check-clang check-arm
# The modules link only to libraries that manylinux provides. With no patcher, the repair fails if that changes.
wheel: $(VENV)/installed ## Build a manylinux wheel for this Python and processor, in dist/
	rm -f build/wheel/*.whl dist/maskwire-*.whl
	$(BIN)/python -m pip wheel --quiet --no-deps --no-build-isolation -Cbuild-dir=build/wheel/cmake --wheel-dir build/wheel .
	$(BIN)/python -m auditwheel repair --patcher none --wheel-dir dist build/wheel/*.whl

check-install: wheel ## Run the wheel with no compiler on the PATH, then install from a git URL
	$(BIN)/python -m cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64
	$(BIN)/python -m cibuildwheel --print-build-identifiers --platform macos
	PYTHON=$(BIN)/python scripts/check-install dist/maskwire-*.whl

# Builds the native modules into $(1)/modules, for the Python $(2), with the CMake options $(3).
define build_apart
	$(BIN)/cmake -S . -B $(1) -G Ninja -DPython_EXECUTABLE=$(2) --log-level=WARNING $(3)
	$(BIN)/cmake --build $(1) --parallel $(JOBS)
	$(BIN)/cmake --install $(1) --prefix $(1)/modules
endef

# The oldest that we support. Older releases of libc++ lack the ranges algorithms.
CLANG_VERSION ?= 16
CLANG_TESTS ?= tests/engine tests/automata/test_automaton.py
check-clang: $(VENV)/installed ## Build with clang and libc++, as macOS does, and run the engine's tests
	scripts/install-debian clang-$(CLANG_VERSION) libc++-$(CLANG_VERSION)-dev libc++abi-$(CLANG_VERSION)-dev
	$(call build_apart,build/clang,$(BIN)/python,-DCMAKE_CXX_COMPILER=clang++-$(CLANG_VERSION) -DCMAKE_CXX_FLAGS=-stdlib=libc++)
	MASKWIRE_NATIVE_DIR=build/clang/modules $(BIN)/pytest -p support.other_build -q -k "not grpc" $(CLANG_TESTS)

# qemu is slow, so this leaves out the longest tests.
ARM_TESTS ?= tests/engine/test_matcher.py tests/engine/test_budget.py tests/engine/test_masks.py \
	-k "(embedded and not (real_tokenizer or random or judged or threads)) or thousands"
check-arm: $(VENV)/installed ## Cross-build for Arm, and run some of the engine's tests under qemu
	scripts/install-debian g++-aarch64-linux-gnu qemu-user
	scripts/install-arm-python build/arm-python
	$(call build_apart,build/arm,$(abspath build/arm-python/python),-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	MASKWIRE_NATIVE_DIR=build/arm/modules build/arm-python/python -m pytest -p support.other_build -q $(ARM_TESTS)

PEERS := build/peers

$(PEERS)/installed: requirements-bench.txt $(VENV)/installed
	$(BIN)/python -m venv $(PEERS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> $$($(PEERS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/development.pth
	$(PEERS)/bin/python -m pip install --quiet -r requirements-bench.txt
	touch $@

# XGrammar takes most of a second to compile the average schema.
EVERY ?= 40
.PHONY: bench bench-containers
bench: build $(PEERS)/installed ## Run the benchmarks on CORPUS=path, and write their tables and the plot to build/bench
	@test -e "$(CORPUS)" || { echo "Name MaskBench's data folder or a corpus file: make bench CORPUS=path"; exit 2; }
	$(PEERS)/bin/python -m benchmarks.compare "$(CORPUS)" --every $(EVERY)
	$(PEERS)/bin/python -m benchmarks.compare benchmarks/grammars --engines maskwire llguidance --out build/bench/grammars
	$(call bench,wire,"$(CORPUS)")
	$(call bench,budget,"$(CORPUS)")
	$(call bench,other_calls,"$(CORPUS)")
	$(call bench,far_service)
	$(call bench,kinds)
	$(PEERS)/bin/python -m benchmarks.kinds --tokenizer wide --no-xgrammar | tee build/bench/kinds-wide.md
	$(call bench,large_guides)
	$(call bench,counts)
	$(call bench,processor)
	$(call bench,generation)
	$(call bench,extraction)
	$(call bench,choices)
	$(call bench,answers)
	$(call bench,drafts)
	$(call bench,server)

bench-containers: $(VENV)/installed ## Time the hand-written hash tables beside the standard one and tsl::robin_map
	mkdir -p build/bench
	$(CXX) -std=c++20 -O3 -I. -I"$$($(BIN)/python -m nanobind --include_dir)/../ext/robin_map/include" \
		benchmarks/containers.cpp -o build/bench/containers
	build/bench/containers

bench = $(PEERS)/bin/python -m benchmarks.$(1) $(2) > build/bench/$(1).md && cat build/bench/$(1).md

SERVERS ?= vllm sglang
PORT ?= 8000
SCHEMAS ?= 200
EARLIER_vllm := 0.34.0 0.35.0
EARLIER_sglang := 0.5.22 0.5.23
check_classes = serving/run $(1) python -m pytest -q --noconftest serving/classes/test_$(1).py
.PHONY: check-plug-ins check-releases serve-vllm serve-sglang check-serving bench-serving
.PRECIOUS: build/serving/%/installed

build/serving/%/installed: serving/install serving/gpu-packages.txt | $(VENV)/installed
	PYTHON=$(BIN)/python serving/install $*
	touch $@

# The base package alone, as an operator would install it. It runs the modules that `build` compiles in place.
build/serving/%/plugged: build/serving/%/installed pyproject.toml
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --no-build-isolation --config-settings=wheel.cmake=false -e .
	touch $@

serve-vllm: build build/serving/vllm/plugged ## Run vLLM with the plug-in and a small model, on loopback at PORT
	serving/run vllm $(PORT)

serve-sglang: build build/serving/sglang/plugged ## The same with SGLang
	serving/run sglang $(PORT)

check-plug-ins: build $(SERVERS:%=build/serving/%/plugged) ## Test both plug-ins against the makers' own classes, with no server
	$(foreach server,$(SERVERS),$(call check_classes,$(server)) &&) true

check-releases: check-plug-ins ## The same on the two releases before
	$(foreach server,$(SERVERS),for version in $(EARLIER_$(server)); do \
		release=$(abspath build/serving)/$(server)-$$version; \
		{ test -d $$release || serving/install $(server) $$version; } && RELEASE=$$release $(call check_classes,$(server)) || exit; \
	done;)

build/serving/clients/installed: | $(VENV)/installed
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet openai instructor langchain-openai 'pydantic-ai-slim[openai]'
	touch $@

check-serving: check-releases redis-server build/serving/clients/installed ## Test and time both plug-ins in their servers, on CORPUS=path if given
	SERVERS="$(SERVERS)" CORPUS="$(CORPUS)" SCHEMAS=$(SCHEMAS) $(BIN)/pytest -s serving --ignore=serving/classes
	$(MAKE) bench-serving

bench-serving: build $(SERVERS:%=build/serving/%/plugged) ## Only time them, beside the stock back ends
	for server in $(SERVERS); do serving/run $$server python -m serving.timing $$server $(BIN)/python $(CORPUS) || exit; done

LLAMA := build/llama-cpp
.PHONY: check-llama-cpp

# PyPI has only its source, which takes long to compile.
$(LLAMA)/installed: pyproject.toml | $(VENV)/installed
	micromamba create --yes --quiet --prefix $(abspath $(LLAMA)) --channel conda-forge pip pytest gguf \
		llama-cpp-python=0.3.16 'llama.cpp=*=cpu*' python=$$($(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
	$(LLAMA)/bin/python -m pip install --quiet --config-settings=wheel.cmake=false -e .
	touch $@

check-llama-cpp: build $(LLAMA)/installed ## Test GuidedLlama with conda-forge's llama-cpp-python, and without torch
	$(LLAMA)/bin/python -m pytest --noconftest tests/client/integrations/test_llama_cpp.py
