# What CI has no time for: the lab's extra scenarios, each in a job of its own, and the fuzzers.
name: Weekly

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-24.04
    outputs:
      commands: ${{ steps.list.outputs.commands }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: list
        run: |
          awk -F '[][]' '/^\[/ { name = $2 } /^extra = yes/ { print "ci/lab " name } END { print "ci/fuzz 600" }' \
            ci/lab.d/scenarios.ini | jq -Rrn '"commands=\([inputs] | tojson)"' >> "$GITHUB_OUTPUT"

  run:
    needs: list
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command: ${{ fromJSON(needs.list.outputs.commands) }}
    container:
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
      - run: ${{ matrix.command }}
        env:
          LAB_TIMEOUT: 4000
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: evidence-${{ strategy.job-index }}
          path: |
            target/lab/*.log
            harness/*/fuzz/artifacts
