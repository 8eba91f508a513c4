# Each target first installs what it needs. PROFILE=dev builds sooner, with debug assertions.
PROFILE ?= release
BIN := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)
VENV := .venv
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: bench build check-install demo dist gpu-bundle lint module runner-aarch64 test test-aarch64 wheel
.PHONY: clean setup setup-python setup-tests

# The programs, and beside them the C API's include/ and lib/. With --workspace, all targets agree on features and so
# share their dependencies.
build: setup
	cargo build --locked --profile $(PROFILE) --workspace --bins --lib
	scripts/install-c $(BIN) $(BIN)

# Compiles and runs the digit classifier in examples/: with the programs, then through the Rust API.
demo: setup
	cargo build --locked --profile $(PROFILE) --workspace --bins --example digits
	$(BIN)/onrush compile examples/digits/digits.onnx -o $(BIN)/digits.rush
	$(BIN)/onrush-run $(BIN)/digits.rush --input image=examples/digits/seven.npy
	$(BIN)/examples/digits

# All the tests, Rust and Python.
test: setup-tests
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace
	ln -sf $(abspath $(or $(CARGO_TARGET_DIR),target))/debug/libonrush_native.so python/onrush/_native.abi3.so
	$(VENV)/bin/pytest -q

# onrush-run for 64-bit Arm, in target/aarch64-unknown-linux-gnu/.
runner-aarch64: setup
	@scripts/setup aarch64
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		cargo build --locked --profile $(PROFILE) --target aarch64-unknown-linux-gnu -p onrush-run

# The kernel tests and the digit classifier on that, under qemu.
test-aarch64: runner-aarch64 setup-tests
	scripts/check-aarch64 $(dir $(BIN))aarch64-unknown-linux-gnu/$(notdir $(BIN))/onrush-run

lint: setup-tests
	cargo fmt --all --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	shellcheck $$(grep -lE '^#!.*bash' .ci/run scripts/* tests/*/run)
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p onrush-python --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps

# Builds the zoo (5 minutes and 4 GB, once), and races it against onnxruntime and OpenVINO. ARGS go to benches/race.py.
bench: build module setup-python
	cargo build --locked --profile $(PROFILE) --workspace --example floor
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r benches/requirements.txt
	$(VENV)/bin/pip uninstall --quiet --yes openvino-telemetry
	$(VENV)/bin/python benches/zoo.py
	ONRUSH_BIN=$(abspath $(BIN)) PYTHONPATH=python $(VENV)/bin/python benches/race.py $(ARGS)

# Artifacts, expected outputs and a script that checks and times them on a machine that has a GPU but no Rust.
gpu-bundle: setup-python
	cargo build --locked --profile $(PROFILE) --workspace --bins --example time
	rm -rf dist/gpu-bundle
	PYTHONPATH=tests/importer:tests/generation $(VENV)/bin/python benches/gpu_bundle/make.py $(BIN) dist/gpu-bundle

# The Python packages, in dist/: one with the compiler, and one with the runtime alone.
wheel: setup-python
	PATH=$(abspath $(VENV))/bin:"$$PATH" scripts/wheel onrush_runtime $(PROFILE)
	PATH=$(abspath $(VENV))/bin:"$$PATH" scripts/wheel onrush $(PROFILE)

# The release archive and its checksum, in dist/.
dist: build
	scripts/dist $(BIN)

# Follows the README's ways to install, outside the checkout. It needs the network. ARGS go to pytest.
check-install: dist wheel setup-tests
	PROFILE=$(PROFILE) $(VENV)/bin/pytest -q tests/install $(ARGS)

# The Python package in place, for use with PYTHONPATH=python.
module: setup
	cargo build --locked --profile $(PROFILE) -p onrush-python
	ln -sf $(abspath $(BIN))/libonrush_native.so python/onrush/_native.abi3.so

setup:
	@scripts/setup

setup-python: setup $(VENV)/requirements-dev.txt

setup-tests: setup-python
	@scripts/setup tests

$(VENV)/requirements-dev.txt: requirements-dev.txt | setup
	@scripts/setup python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	cp $< $@

clean:
	rm -rf target dist $(VENV) python/onrush/*.so
