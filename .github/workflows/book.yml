# Publishes the book on GitHub Pages once CI has passed on main, with the reports of that run as
# its evidence. In the repository's settings, the source of Pages must be GitHub Actions.
name: Book

on:
  workflow_run:
    workflows: [CI]
    branches: [main]
    types: [completed]

permissions: {}

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    # A pull request from a fork's own main must not be published.
    if: github.event.workflow_run.conclusion == 'success' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: proof-reports
          path: target/proof
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - uses: actions/cache@v4
        with:
          path: target/tools
          key: mdbook-${{ runner.os }}-${{ hashFiles('ci/mdbook') }}
      - name: Check that the reports cover the book
        run: cargo run --locked --package mdbook-proof -- coverage book
      - name: Add the latest reports from a real PMU, passed or failed
        # Those of snippets that have changed since then are void by their hashes.
        run: |
          run=$(gh run list --workflow real-pmu.yml --branch main --status completed --limit 1 --json databaseId --jq '.[].databaseId')
          [ -z "$run" ] || gh run download "$run" --name proof-reports-real-pmu --dir target/proof || echo "::warning::Run $run left no reports."
        env:
          GH_TOKEN: ${{ github.token }}
      - name: Build the book
        run: ci/mdbook build book
        env:
          MDBOOK_OUTPUT__HTML__SITE_URL: /${{ github.event.repository.name }}/
          MDBOOK_OUTPUT__HTML__GIT_REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-pages-artifact@v3
        with:
          path: book/book

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
