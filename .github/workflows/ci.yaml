name: CI

on:
  push: {branches: [main]}
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # The tests on a real node make namespaces and cgroups.
      options: --privileged
    steps:
    - uses: actions/checkout@v4
    - run: rustup component add rustfmt clippy
    - run: .ci/run
