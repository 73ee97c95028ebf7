PROFILE := release
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BIN = $(TARGET)/$(PROFILE:dev=debug)
RELEASE := $(TARGET)/release
CARGO := cargo --locked
# Every target names the whole workspace, so that dependencies are built once, with one set of features.
ALL = --profile $(PROFILE) --workspace
VENV := $(TARGET)/venv
NODE_MODULES := dashboards/node_modules/.package-lock.json
WITH_PYTHON := PATH="$(VENV)/bin:$(PATH)"

.PHONY: build demo release small playground dist dist-aarch64 dist-small test test-all test-system test-small test-postgres test-web
.PHONY: api lint lint-rust lint-fuzz lint-layers lint-scripts lint-web bench wasm-target

build: wasm-target
	$(CARGO) build $(ALL) --bins --tests --examples

# A debug build is ready much sooner, and is fast enough for the demo.
demo: PROFILE := dev
demo: wasm-target
	$(CARGO) build $(ALL)
	$(BIN)/weir demo

release: wasm-target
	$(CARGO) build --release --workspace

# The gateway without a compiler, as one static file in target/small. ARCH=aarch64 and ARCH=armv7 build for those
# processors, into target/small/ARCH, and need gcc-aarch64-linux-gnu or gcc-arm-linux-gnueabihf.
# FEATURES=pulley has a 64-bit build interpret its modules, as the armv7 one does.
NATIVE_ARCH := $(shell uname -m)
ARCH := $(NATIVE_ARCH)
TRIPLE = $(if $(filter armv7,$(ARCH)),armv7-unknown-linux-gnueabihf,$(ARCH)-unknown-linux-gnu)
GCC = $(if $(filter armv7,$(ARCH)),arm-linux-gnueabihf,$(ARCH)-linux-gnu)-gcc
SMALL = $(abspath $(TARGET)/small/$(filter-out $(NATIVE_ARCH),$(ARCH))/$(FEATURES))
SMALL_RUSTFLAGS = -C target-feature=+crt-static -C relocation-model=static -C force-unwind-tables=no -C linker=$(GCC)
# These leave out the parts of SQLite and zstd that the gateway does not use, and have SQLite sync no timestamps.
SMALL_SQLITE := $(addprefix -USQLITE_ENABLE_,FTS3 FTS5 RTREE DBSTAT_VTAB STAT4) \
	$(addprefix -DSQLITE_OMIT_,JSON DATETIME_FUNCS LOAD_EXTENSION) -DHAVE_FDATASYNC
SMALL_CFLAGS := -fno-asynchronous-unwind-tables -fno-unwind-tables -DZSTD_NO_INLINE -DDYNAMIC_BMI2=0 \
	$(patsubst %,-DZSTD_EXCLUDE_%_BLOCK_COMPRESSOR,GREEDY LAZY LAZY2 BTLAZY2 BTOPT BTULTRA)
# A panic ends the program, so nothing reads these.
UNWIND_TABLES := .eh_frame .eh_frame_hdr
small: wasm-target
	@test -d "$$(rustc --print target-libdir --target $(TRIPLE))" || rustup target add $(TRIPLE)
	RUSTFLAGS="$(SMALL_RUSTFLAGS)" LIBSQLITE3_FLAGS="$(SMALL_SQLITE)" CFLAGS="$(SMALL_CFLAGS)" \
		$(CARGO) build --profile small --target $(TRIPLE) -p weir-gateway --no-default-features --features "$(FEATURES)"
	mkdir -p $(SMALL)
	$(GCC:gcc=objcopy) $(UNWIND_TABLES:%=-R %) $(TARGET)/$(TRIPLE)/small/weir-gateway $(SMALL)/weir-gateway

# A folder for any static file server. The build makes it.
playground: release
	@echo "The playground is in $(RELEASE)/playground. Try: python3 -m http.server --bind 127.0.0.1 --directory $(RELEASE)/playground"

# Tarballs and .deb packages, in target/dist. Also needs dpkg-deb.
dist: release
	packaging/dist.sh $(RELEASE)/weir $(RELEASE)/weir $$(dpkg --print-architecture) $(TARGET)/dist
	packaging/dist.sh $(RELEASE)/weir $(RELEASE)/weir-gateway $$(dpkg --print-architecture) $(TARGET)/dist

# The gateway alone. Also needs gcc-aarch64-linux-gnu.
ARM := aarch64-unknown-linux-gnu
dist-aarch64: release
	rustup target add $(ARM)
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc $(CARGO) build --release -p weir-gateway --target $(ARM)
	packaging/dist.sh $(RELEASE)/weir $(TARGET)/$(ARM)/release/weir-gateway arm64 $(TARGET)/dist

# The small gateway for ARCH, as a tarball and an OpenWrt package. The router's /etc/openwrt_release names the
# OPENWRT_ARCH that it takes.
OPENWRT_ARCH = $(subst armv7,arm_cortex-a7_neon-vfpv4,$(ARCH:aarch64=aarch64_generic))
dist-small: small
	packaging/dist-small.sh $(SMALL)/weir-gateway $(ARCH) $(OPENWRT_ARCH) $(TARGET)/dist

test: build
	$(CARGO) test $(ALL)

test-all: test test-system test-small test-postgres test-web

# Also needs mosquitto, mosquitto-clients, nats-server, postgresql, postgresql-client, influxdb, victoria-metrics,
# prometheus-alertmanager, default-jdk-headless, libpostgresql-jdbc-java, clang, lld, openssl, iproute2, nftables and Python 3.11 or later.
test-system: build $(VENV)/installed
	$(WITH_PYTHON) $(CARGO) test $(ALL) --test system
	WEIR_TEST_BROKER=mosquitto $(CARGO) test $(ALL) --test broker conformance
	$(CARGO) test $(ALL) --test broker -- --ignored
	if unshare --map-root-user --net true; then $(CARGO) test $(ALL) --test meter -- --ignored; \
	else echo "The meter is not compared with the kernel's count: that needs network namespaces." >&2; fi

# Tests the small gateway for ARCH against the full one. Another processor's needs qemu-user. DATA=FILE.csv, with its
# policy beside it, takes the place of the generated readings.
test-small: build small
	$(if $(filter file,$(origin DATA)),,DATA=$(abspath $(DATA))) WEIR_SMALL_GATEWAY=$(SMALL)/weir-gateway WEIR_SMALL_ARCH=$(ARCH) \
		$(CARGO) test $(ALL) --test small

# Also needs postgresql. Each simulated history makes several databases, so there are always few of them.
test-postgres: build
	WEIR_TEST_STORE=postgres WEIR_HISTORIES=50 $(CARGO) test $(ALL) --test central --test differential --test world --test main
	$(CARGO) test $(ALL) --test central -- --ignored
	$(CARGO) test $(ALL) --test postgres_oracle
	WEIR_TEST_STORE=postgres $(CARGO) test $(ALL) --lib migration::

# Also needs chromium.
test-web: build $(NODE_MODULES)
	npm --prefix dashboards test
	WEIR_BIN=$(BIN) npm --prefix dashboards run test:browser

# Writes central/openapi.json from the Rust types, and the web apps' TypeScript types from that.
api: $(NODE_MODULES)
	WEIR_WRITE_OPENAPI=1 $(CARGO) test -p weir-central --lib the_committed_openapi_document_is_current
	npm --prefix dashboards run api

lint: lint-layers lint-rust lint-fuzz lint-scripts lint-web

lint-layers:
	python3 .ci/layers.py

# Also needs cargo-deny.
lint-rust: wasm-target
	cargo fmt --all --check
	$(CARGO) clippy $(ALL) --all-targets -- -D warnings
	$(CARGO) clippy $(ALL) --test system --test small --test real_data --test postgres_oracle -- -D warnings
	$(CARGO) clippy --profile $(PROFILE) --target wasm32-unknown-unknown -p weir-relay-component -p weir-relay-browser -p level-logger -p custom-relay -p faulty-module -p faulty-decoder -- -D warnings
	cargo deny --locked check licenses bans sources

# Also needs a C++ compiler.
lint-fuzz:
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings

# Also needs shellcheck and a JDK.
lint-scripts: $(VENV)/installed
	shellcheck .ci/run packaging/*.sh
	shellcheck --shell sh packaging/postinst packaging/prerm $(wildcard packaging/openwrt/p* packaging/openwrt/*.init) examples/*/*.sh
	$(WITH_PYTHON) ruff check
	$(WITH_PYTHON) ruff format --check
	$(WITH_PYTHON) mypy --strict bench .ci/layers.py
	python3 .ci/test_layers.py
	javac -Xlint:all -Werror -d $(TARGET)/java cli/tests/system/sql_clients/*.java

lint-web: $(NODE_MODULES)
	npm --prefix dashboards run lint

# Also needs mosquitto, postgresql, Node and a data set: make bench DATA=pump.csv [ONLY=throughput]
# ONLY=billed takes the folder of CSV files in SETS. ONLY=monthly needs root, iproute2 and nftables.
DATA ?= ../shared/data/skab-pump.csv
SETS ?= $(dir $(DATA))
# ONLY=store needs victoria-metrics. It and ONLY=fleet build the release, unless WEIR_RELEASED names a folder with
# its `weir` and `fleet`.
# These need nothing from npm.
NEEDS_NODE_RED = $(filter-out billed monthly store fleet footprint soak,$(or $(ONLY),all))
NEEDS_VENV = $(filter store all,$(or $(ONLY),all))
bench: wasm-target $(if $(NEEDS_VENV),$(VENV)/installed) $(if $(filter throughput footprint soak all,$(or $(ONLY),all)),small)
	$(CARGO) build --release --workspace --bins --examples
	$(if $(filter throughput all,$(or $(ONLY),all)),$(MAKE) small FEATURES=pulley)
ifneq ($(NEEDS_NODE_RED),)
	mkdir -p $(TARGET)/node-red && cp bench/node-red/package.json $(TARGET)/node-red
	npm install --silent --no-audit --no-fund --prefix $(TARGET)/node-red
endif
	$(WITH_PYTHON) python3 bench/run.py --data $(DATA) --sets $(SETS) $(ONLY)

wasm-target:
	@test -d "$$(rustc --print target-libdir --target wasm32-unknown-unknown)" || rustup target add wasm32-unknown-unknown

$(NODE_MODULES): dashboards/package-lock.json
	npm ci --prefix dashboards --ignore-scripts --no-audit --no-fund

$(VENV)/installed: requirements-dev.txt bench/requirements.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
