name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian 12, with one version of Rust because each brings new lints.
      image: rust:1.95-bookworm
      # The tests make namespaces.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
