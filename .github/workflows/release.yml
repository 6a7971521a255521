# A tag builds every platform and publishes to PyPI, npm, crates.io and the repository's releases.
# Started by hand, it only builds. This workflow is linted, but has never been run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - if: github.ref_type == 'tag'
        run: python3 -m release.check_tag "$GITHUB_REF_NAME"

  build:
    name: ${{ matrix.name }}
    needs: version
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        include:
          # Building against an old C library lets the files run on most distributions.
          - { name: linux-x64-glibc, runner: ubuntu-24.04, image: manylinux_2_28_x86_64 }
          - { name: linux-arm64-glibc, runner: ubuntu-24.04-arm, image: manylinux_2_28_aarch64 }
          - { name: linux-x64-musl, runner: ubuntu-24.04, image: musllinux_1_2_x86_64 }
          - { name: linux-arm64-musl, runner: ubuntu-24.04-arm, image: musllinux_1_2_aarch64 }
          - { name: darwin-x64, runner: macos-15-intel }
          - { name: darwin-arm64, runner: macos-15 }
          - { name: win32-x64, runner: windows-2025 }
    env:
      # The TLS library otherwise needs an assembler on Windows.
      AWS_LC_SYS_PREBUILT_NASM: "1"
      # Neither Windows nor Node brings Visual C++'s run-time library.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # The job itself stays outside, since GitHub's actions do not run in an arm64 Alpine container.
      - if: matrix.image
        run: >-
          docker run --rm --env GITHUB_REPOSITORY --volume "$PWD:/crosslock" --workdir /crosslock
          quay.io/pypa/${{ matrix.image }} release/in_container.sh

      - if: ${{ !matrix.image }}
        uses: dtolnay/rust-toolchain@stable
      - if: ${{ !matrix.image }}
        uses: actions/setup-node@v4
        with:
          node-version: 22
      - if: ${{ !matrix.image }}
        uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: ${{ !matrix.image }}
        run: |
          python -m pip install 'maturin>=1.9.4,<2'
          python -m release.build
          python -m release.try_out

      - name: Keep this platform's files
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            dist/*.whl
            dist/crosslock-${{ matrix.name }}-*.tgz
            dist/crosslock-*-*.tar.gz
            dist/*.zip
          if-no-files-found: error
      - name: Keep one copy of the sdist and the main npm package
        if: matrix.name == 'linux-x64-glibc'
        uses: actions/upload-artifact@v4
        with:
          name: common
          path: |
            dist/crosslock-*[0-9].tar.gz
            dist/crosslock-[0-9]*.tgz
          if-no-files-found: error

  # Each registry trusts this workflow in the environment `release`, so no secret is stored.
  # A job that failed half-way can be run again, and passes over what is already published.
  pypi:
    needs: build
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: built
          merge-multiple: true
      - run: mkdir dist && mv built/*.whl "built/crosslock-${GITHUB_REF_NAME#v}.tar.gz" dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true

  npm:
    needs: build
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Trusted publishing needs npm 11.5.1, which this Node brings.
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          registry-url: https://registry.npmjs.org
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: python3 -m release.publish_npm dist

  crates:
    needs: build
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - uses: rust-lang/crates-io-auth-action@v1
        id: login
      # Verifying would run the dependencies' build scripts with the token at hand.
      - env:
          CARGO_REGISTRY_TOKEN: ${{ steps.login.outputs.token }}
        run: |
          for crate in crosslock crosslock-cli; do
            cargo info --registry crates-io "$crate@${GITHUB_REF_NAME#v}" ||
              cargo publish --locked --no-verify --package "$crate"
          done

  binaries:
    needs: [pypi, npm, crates]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes crosslock-*-*.tar.gz crosslock-*.zip
