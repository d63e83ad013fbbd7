name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian 12 with Rust. The tests make namespaces, which needs the privilege.
      image: rust:bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
