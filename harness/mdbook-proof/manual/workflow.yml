# Checks the documentation's snippets. Save it as .github/workflows/docs.yml.
name: Docs

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  snippets:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      # Fill in where you got mdbook-proof, and which commit to use.
      PROOF_REPOSITORY: https://example.com/mdbook-proof.git
      PROOF_COMMIT: COMMIT
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        id: cache
        with:
          path: ~/.cargo/bin/mdbook-proof
          key: mdbook-proof-${{ runner.arch }}-${{ env.PROOF_COMMIT }}
      - name: Install mdbook-proof
        if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$PROOF_REPOSITORY" --rev "$PROOF_COMMIT" mdbook-proof
      - name: Put your program on PATH
        # Replace these two lines with your own build.
        run: |
          cargo build --locked
          echo "$PWD/target/debug" >> "$GITHUB_PATH"
      - name: Check the snippets
        # Name your book, your directory of pages, or your README.
        run: mdbook-proof check .
      - name: Check that none was skipped for want of a requirement
        run: mdbook-proof coverage .
