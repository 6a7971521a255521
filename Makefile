VENV := .venv
PROFILE := $(or $(CROSSLOCK_BUILD_PROFILE),dev)
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)
SHARED_LIBRARY := $(if $(filter Darwin,$(shell uname)),dylib,so)
FEATURES := file memory postgres mysql cassandra zookeeper azure redis kubernetes s3 etcd mongodb testing
NODE_DRIVERS := tests/transaction_lock/node

.PHONY: check test test-slow test-all cross demo dist faults faults-report soak lint lint-rust lint-scripts features
.PHONY: tools build rust python python-package node node-drivers

# The three gates, from the quickest to the most thorough. tests/run says what is in each.
# `test-slow` is only what `test-all` adds to `test`.
check test test-all test-slow:
	tests/run $@

# macOS, Windows, aarch64 and musl, as far as Linux can build and run them.
cross:
	tests/cross/run $(PLATFORMS)

demo: python-package node
	@$(VENV)/bin/python examples/bank/demo.py

# Release files for this platform, in dist/.
dist: $(VENV)/installed
	$(VENV)/bin/python -m release.build

# Real clients and servers under seeded faults.
faults: build
	PYTHONPATH=tests $(VENV)/bin/python -m faults $(SIZE:%=--size %) $(SEED:%=--seed %) $(JOBS:%=--jobs %) $(STORES)

# Writes the results in docs/faults.md from the latest full run of each set-up.
faults-report:
	PYTHONPATH=tests $(VENV)/bin/python -m faults.report

# A million names, to show that nothing grows with them.
soak: build
	PYTHONPATH=tests $(VENV)/bin/python -m faults.soak $(NAMES:%=--names %) $(DURATION:%=--seconds %)

lint: lint-rust lint-scripts

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-scripts: tools
	$(VENV)/bin/ruff check . tests/stores
	$(VENV)/bin/ruff format --check . tests/stores
	$(VENV)/bin/mypy
	npm run --silent lint

# The core builds with each feature alone and with none, and its documentation with all.
# With `test-util`, the documentation reuses most of what Clippy has compiled.
features:
	for feature in "" $(FEATURES); do \
		cargo check --package crosslock --no-default-features --features "$$feature" || exit; \
	done
	RUSTDOCFLAGS="-D warnings" cargo doc --package crosslock --features testing,tokio/test-util --no-deps

# Everything that the tests run, put into the source tree. CROSSLOCK_BUILD_PROFILE=release optimises it.
build: python node node-drivers

# Cargo compiles the dependencies again for each choice of packages, so this chooses what `cargo test --workspace` does.
# A release build leaves out the core's own targets, whose tests would switch on tokio's `test-util`.
rust:
	cargo build --workspace $(if $(filter release,$(PROFILE)),--exclude crosslock) --lib --bins --examples --profile $(PROFILE)

# Puts the built file $(1) at $(2). The rename leaves running processes their old copy.
install = cp $(BUILT)/$(1) $(2).new && mv $(2).new $(2)
install-library = $(call install,lib$(1).$(SHARED_LIBRARY),$(2))

python: python-package $(VENV)/installed

python-package: rust $(VENV)/linked
	$(call install-library,crosslock_python,python/crosslock/_native.abi3.so)

node: rust node_modules/.package-lock.json
	node_modules/.bin/tsc -p node
	$(call install-library,crosslock_node,node/dist/crosslock.node)
	$(call install,crosslock,node/dist/crosslock.exe)

tools: $(VENV)/installed node_modules/.package-lock.json

node-drivers: $(NODE_DRIVERS)/node_modules/.prisma/generated

# An environment that has the package and nothing else, not even pip, for which Debian needs a further package.
$(VENV)/linked:
	python3 -m venv --without-pip $(VENV)
	echo "$(CURDIR)/python" > "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/crosslock.pth"
	touch $@

$(VENV)/installed: tests/requirements.txt | $(VENV)/linked
	test -x $(VENV)/bin/pip || { python3 -c 'import ensurepip' || tests/stores install venv; python3 -m venv $(VENV); }
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

# The two variables keep Prisma from fetching its migration engine, which is not used, and from reporting its use.
$(NODE_DRIVERS)/node_modules/.prisma/generated: $(NODE_DRIVERS)/package-lock.json $(NODE_DRIVERS)/schema.prisma
	cd $(NODE_DRIVERS) && npm ci --ignore-scripts --no-audit --no-fund --loglevel error && \
		PRISMA_SCHEMA_ENGINE_BINARY=/usr/bin/false CHECKPOINT_DISABLE=1 node_modules/.bin/prisma generate --no-hints
	touch $@

# For the options, see docs/benchmarks.md or run `make bench ARGS=--help`.
.PHONY: bench
bench: bench/.venv/installed bench/node_modules/.package-lock.json node_modules/.package-lock.json
	@PYTHONPATH=tests bench/.venv/bin/python -m bench $(ARGS)

bench/.venv/installed: bench/requirements.txt
	tests/stores install bench
	python3 -m venv bench/.venv
	bench/.venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

bench/node_modules/.package-lock.json: bench/package-lock.json
	npm ci --prefix bench --ignore-scripts --no-audit --no-fund
