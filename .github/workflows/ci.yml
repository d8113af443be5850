# GitHub reads workflows from this folder only. The work itself is in .ci/run and ci/.
name: CI

on:
  push:
    branches: [main]
    tags: [v*]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Pinned, as a newer clippy brings new warnings.
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/run

  conformance:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: tar --extract --file "$(ci/package)" --directory target --strip-components 1
      - uses: ./ci/action
        with:
          server: target/bin/chio
          suite: target/bin/chio-conformance
          profiles: core format oauth forward enforce crash slow
          strict: true
      - uses: actions/upload-artifact@v4
        with:
          name: tarball
          path: target/dist

  # The action looks for its suite here.
  release:
    if: github.ref_type == 'tag'
    needs: [test, conformance]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: tarball
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --notes '' ./*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}

  install:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot fetch from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: ci/install-check

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/lint" \
            --override-channels --channel conda-forge actionlint shellcheck cargo-deny
          PATH="$RUNNER_TEMP/lint/bin:$PATH" ci/lint
