# The book on real hardware counters, where the snippets that need a PMU may not skip.
# The runner needs the label `perf`, Debian 12 with perf_event_paranoid at 2, Rust, micromamba, and sudo without a password.
name: Real PMU

# Never for pull requests: the job is root on somebody's machine.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: real-pmu

jobs:
  book:
    runs-on: [self-hosted, linux, x64, perf]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Test
        run: sudo env PATH="$PATH" HOME="$HOME" PROOF_REQUIRE=pmu PROOF_LABEL="real PMU" ci/test
      - name: Verify the counters
        if: always()
        run: |
          set -o pipefail
          sudo target/debug/cgperf doctor --verify | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Hand the files back to the runner
        if: always()
        run: sudo chown -R "$(id -u):$(id -g)" . "$HOME/.cargo"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: proof-reports-real-pmu
          path: target/proof
