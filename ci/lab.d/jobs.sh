#!/bin/bash
# Runs a scenario's commands in its guest. Whatever lands in /lab/out goes back to the host.
set -u
# shellcheck source=/dev/null
source /lab/settings
PATH=/usr/local/bin:/usr/bin:/usr/sbin
HOME=$(getent passwd "$EUID" | cut -d: -f6)
FIXTURE=/lab/out/fixture
PROOF_LABEL="lab $LAB_NAME"
PROOF_TIMEOUT_SCALE=10
# The console is a terminal, on which systemctl would wait in a pager.
export PAGER=cat

export LAB_GUEST LAB_NAME LAB_WITH PATH HOME FIXTURE PROOF_LABEL PROOF_TIMEOUT_SCALE PROOF_REQUIRE

# snippets FILTER...: checks the book's live snippets.
snippets() {
  if [[ $LAB_MODE == update ]]; then
    mdbook-proof update book --part live "$@"
  else
    mdbook-proof check book --part live --report /lab/out/report.json "$@"
  fi
}

# paste_as USER [PAGE...]: pastes the blocks of those chapters, or of all, into a shell at the top of the checkout.
paste_as() {
  [[ $LAB_MODE != update ]] || return 0
  local pages=("${@:2}") become=()
  ((${#pages[@]})) || mapfile -t pages < <(grep -l '^`\+console' README.md book/src/*.md)
  [[ $1 == "$(id -un)" ]] || become=(sudo -u "$1" '--preserve-env=LAB_GUEST,LAB_NAME,LAB_WITH,PROOF_TIMEOUT_SCALE')
  "${become[@]}" mdbook-proof check book --paste "${pages[@]/#/--only=}"
}

# checks FILE: checks a page of ci/lab.d/checks, where snippets that teach nothing live. None of them can skip.
checks() {
  local verb=check
  [[ $LAB_MODE != update ]] || verb=update
  PROOF_REQUIRE='' ci/sandbox mdbook-proof $verb "ci/lab.d/checks/$1"
}

# live_tests ARGUMENT...: runs cgperf's tests/live.
live_tests() {
  [[ $LAB_MODE != update ]] || return 0
  # The tests that count as an ordinary user are written for the mainline default.
  sysctl -q kernel.perf_event_paranoid=2
  cd harness/cgperf || return
  # A task that never yields starves the other emulated CPU for minutes. The host runs those tests.
  CGPERF_BIN=/usr/local/bin/cgperf live-tests --skip never_yields --skip names_a_neighbour --test-threads 1 --color never "$@"
}

cd /repo || exit
find . -name '*.md' -exec md5sum {} + >/tmp/pages.md5
echo "lab: Linux $(uname -r) on $(uname -m), as $(id -un)"
failures=0
while read -r command; do
  echo "lab: $command"
  (eval "$command") </dev/null 2>&1 || failures=$((failures + 1))
done </lab/commands

md5sum --check --quiet /tmp/pages.md5 2>/dev/null | sed 's/: FAILED$//' | while read -r page; do
  install -D -m 644 "$page" "/lab/out/updated/$page"
done
((failures == 0)) && touch /lab/out/passed
