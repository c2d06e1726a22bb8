# shellcheck shell=bash
# Starts servers on loopback that keep their files in $scratch and end with the script.
# shellcheck source=ci/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

declare -A server=()
scratch=$(mktemp -d)
trap 'stop "${!server[@]}"; rm -rf "$scratch"' EXIT
trap 'exit 0' TERM INT

require() {
  local program
  for program in setpriv "$@"; do
    command -v "$program" >/dev/null || die "$program is not on PATH. Run \`ci/fleet shell\`, which installs it."
  done
}

# Prints an unused port, from below the range that the kernel hands out by itself.
free_port() {
  local port
  while port=$((10000 + $(od -An -N2 -tu2 /dev/urandom) % 22000)); do
    grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6 || break
  done
  echo "$port"
}

# start PROGRAM ARGUMENT...: the kernel ends it even if this script is killed outright.
start() {
  setpriv --pdeathsig KILL "$@" >"$scratch/$1.log" 2>&1 </dev/null &
  server[$1]=$!
}

# stop PROGRAM...
stop() {
  local program
  for program; do
    kill -KILL "${server[$program]}" || true
    wait "${server[$program]}" || true
    unset "server[$program]"
  done 2>/dev/null
}

# fail PROGRAM HOW
fail() {
  tail -n 15 "$scratch"/*.log >&2
  die "$1 $2. The ends of the logs are above."
}

# await PROGRAM COMMAND...: waits until the command succeeds.
await() {
  local program=$1 deadline=$((SECONDS + 150))
  shift
  until "$@" >"$scratch/probe.log" 2>&1; do
    kill -0 "${server[$program]}" 2>/dev/null || fail "$program" "has ended"
    ((SECONDS < deadline)) || fail "$program" "is not ready"
    sleep 0.25
  done
}
