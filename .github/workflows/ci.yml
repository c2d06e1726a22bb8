# Everything, on a hosted runner. It has no PMU, so hardware counters are checked in the lab's guests.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # The lab takes its kernels from Debian 12, and the live tests make cgroups and namespaces.
      image: rust:1.94-bookworm
      options: --privileged --cgroupns=host
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Prepare the throwaway runner
        run: |
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          # Ubuntu's defaults refuse the ordinary users and user namespaces of the tests.
          echo 2 > /proc/sys/kernel/perf_event_paranoid
          echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: proof-reports
          path: target/proof
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: lab-consoles
          path: target/lab/*.log
