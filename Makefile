VENV := .venv
TARGET := $(or $(CARGO_TARGET_DIR),target)
SHARED_LIBRARY := $(if $(filter Darwin,$(shell uname)),dylib,so)
FEATURES := file memory postgres mysql cassandra zookeeper azure redis testing
NODE_DRIVERS := tests/transaction_lock/node
PYTEST_ARGS := --numprocesses 4 --dist worksteal

.PHONY: demo dist test faults soak lint lint-rust lint-scripts features build rust python python-package node
.PHONY: servers node-drivers rust-tests packaging

# The steps share Cargo's folder, and timing tests should have the machine to themselves.
.NOTPARALLEL:

demo: rust python-package node
	@$(VENV)/bin/python examples/bank/demo.py

# Release files for this platform, in dist/.
dist: $(VENV)/installed
	$(VENV)/bin/python release/build.py

# Downloads and the compiling of one crate leave a core idle, so each quoted list of targets gets a `make` of its own.
SIDE_BY_SIDE = xargs -L 1 -P 2 $(MAKE) --no-print-directory

test:
	printf '%s\n' "lint-rust rust" "lint-scripts servers node-drivers" | $(SIDE_BY_SIDE)
	$(MAKE) --no-print-directory build
	printf '%s\n' "packaging" "features rust-tests" | $(SIDE_BY_SIDE)
	tests/run $(PYTEST_ARGS)

servers:
	tests/stores install
	tests/stores install php faketime galera jfix

# Only compiles them. They need the servers, which tests/run starts.
rust-tests:
	cargo test --package crosslock --package crosslock-cli --features crosslock/testing --no-run

# It starts from what `build` has compiled.
packaging: $(VENV)/installed
	$(VENV)/bin/pytest tests/packaging

# docs/faults.md explains these two.
faults: build
	PYTHONPATH=tests $(VENV)/bin/python -m faults $(SIZE:%=--size %) $(SEED:%=--seed %) $(JOBS:%=--jobs %) $(STORES)

soak: build
	PYTHONPATH=tests $(VENV)/bin/python -m faults.soak $(NAMES:%=--names %) $(DURATION:%=--seconds %)

lint: lint-rust lint-scripts

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

lint-scripts: $(VENV)/installed node_modules/.package-lock.json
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

# Debug builds of everything, into the source tree.
build: rust python node node-drivers

node-drivers: $(NODE_DRIVERS)/node_modules/.prisma/generated

rust:
	cargo build --package crosslock-cli --package crosslock-examples --bins --examples

python: python-package $(VENV)/installed

# The rename leaves running processes their old copy of the native module.
python-package: $(VENV)/linked
	cargo build --package crosslock-python
	cp $(TARGET)/debug/libcrosslock_python.$(SHARED_LIBRARY) python/crosslock/_native.new.so
	mv python/crosslock/_native.new.so python/crosslock/_native.abi3.so

node: node_modules/.package-lock.json
	CROSSLOCK_BUILD_PROFILE=dev node node/prepare.mjs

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
