#!/bin/sh
# Builds and tries the release files inside a manylinux or musllinux image, which has neither Node nor Rust.
set -eu

if [ -f /etc/alpine-release ]; then
    apk add --no-cache nodejs npm
else
    dnf module install --assumeyes nodejs:22
fi
curl --proto =https --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --profile minimal
export PATH="$HOME/.cargo/bin:/opt/python/cp311-cp311/bin:$PATH"
# The checkout belongs to another user, and Cargo and maturin ask git for its files.
git config --global --add safe.directory "$PWD"

python -m pip install 'maturin>=1.9.4,<2'
python -m release.build
python -m release.try_out
