# Everything builds the whole workspace in the release profile, so that wasmtime is compiled once.
CARGO := cargo --locked
ALL := --release --workspace
BIN := $(or $(CARGO_TARGET_DIR),target)/release
VENV := $(abspath $(or $(CARGO_TARGET_DIR),target))/venv
NODE_MODULES := dashboards/node_modules/.package-lock.json
WITH_PYTHON := PATH="$(VENV)/bin:$(PATH)"

.PHONY: build quick demo playground dist dist-aarch64 test test-all test-web lint bench wasm-target

build: wasm-target
	$(CARGO) build $(ALL) --bins --tests

# For work on the Rust code: little optimisation, and no web apps. As in: make quick TEST="--test main alarms"
quick: wasm-target
	$(CARGO) --config .cargo/quick.toml test $(ALL) $(TEST)

demo: wasm-target
	$(CARGO) build $(ALL)
	$(BIN)/weir demo

# A folder for any static file server. The build makes it.
playground: wasm-target
	$(CARGO) build $(ALL)
	@echo "The playground is in $(BIN)/playground. Try: python3 -m http.server --bind 127.0.0.1 --directory $(BIN)/playground"

# Tarballs and .deb packages, in target/dist. Also needs dpkg-deb.
dist: build
	packaging/dist.sh $(BIN)/weir $(BIN)/weir $$(dpkg --print-architecture) $(BIN)/../dist
	packaging/dist.sh $(BIN)/weir $(BIN)/weir-gateway $$(dpkg --print-architecture) $(BIN)/../dist

# The gateway alone. Also needs gcc-aarch64-linux-gnu.
ARM := aarch64-unknown-linux-gnu
dist-aarch64: build
	rustup target add $(ARM)
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc $(CARGO) build --release -p weir-gateway --target $(ARM)
	packaging/dist.sh $(BIN)/weir $(BIN)/../$(ARM)/release/weir-gateway arm64 $(BIN)/../dist

test: build
	$(CARGO) test $(ALL)

# Also needs mosquitto, mosquitto-clients, nats-server, postgresql, openssl, chromium and Python 3.11 or later.
test-all: test test-web $(VENV)/installed
	$(WITH_PYTHON) $(CARGO) test $(ALL) --test system
	WEIR_TEST_BROKER=mosquitto $(CARGO) test $(ALL) --test broker conformance
	WEIR_TEST_STORE=postgres $(CARGO) test $(ALL) --test main

test-web: build $(NODE_MODULES)
	npm --prefix dashboards test
	WEIR_BIN=$(abspath $(BIN)) npm --prefix dashboards run test:browser

# Also needs cargo-deny, shellcheck and a C++ compiler.
lint: wasm-target $(VENV)/installed $(NODE_MODULES)
	cargo fmt --all --check
	$(CARGO) clippy $(ALL) --all-targets -- -D warnings
	$(CARGO) clippy $(ALL) --test system --test real_data -- -D warnings
	$(CARGO) clippy --release --target wasm32-unknown-unknown -p weir-relay-component -p weir-relay-browser -p level-logger -p faulty-module -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings
	cargo deny --locked check licenses bans sources
	shellcheck .ci/run packaging/*.sh
	shellcheck --shell sh packaging/postinst packaging/prerm examples/*/*.sh
	$(WITH_PYTHON) ruff check
	$(WITH_PYTHON) ruff format --check
	$(WITH_PYTHON) mypy --strict bench
	npm --prefix dashboards run lint

# Also needs mosquitto, postgresql, Node and a data set: make bench DATA=pump.csv [ONLY=throughput]
DATA ?= ../shared/data/skab-pump.csv
bench: wasm-target
	$(CARGO) build $(ALL) --bins --examples
	mkdir -p $(BIN)/../node-red && cp bench/node-red/package.json $(BIN)/../node-red
	npm install --silent --no-audit --no-fund --prefix $(BIN)/../node-red
	python3 bench/run.py --data $(DATA) $(ONLY)

wasm-target:
	@test -d "$$(rustc --print target-libdir --target wasm32-unknown-unknown)" || rustup target add wasm32-unknown-unknown

$(NODE_MODULES): dashboards/package-lock.json
	npm ci --prefix dashboards --ignore-scripts --no-audit --no-fund

$(VENV)/installed: requirements-dev.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
