VENV := .venv
TARGET := $(or $(CARGO_TARGET_DIR),target)
SHARED_LIBRARY := $(if $(filter Darwin,$(shell uname)),dylib,so)

.PHONY: python

# Builds the native module into the source tree. The rename leaves running processes their old copy.
python: $(VENV)/installed
	cargo build -p crosslock-python
	cp $(TARGET)/debug/libcrosslock_python.$(SHARED_LIBRARY) python/crosslock/_native.new.so
	mv python/crosslock/_native.new.so python/crosslock/_native.abi3.so

$(VENV)/installed: tests/requirements.txt
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	echo "$(CURDIR)/python" > "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/crosslock.pth"
	touch $@
