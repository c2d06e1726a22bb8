# shellcheck shell=bash
# Starts snippet shells, one after another, and sees that nothing outlives each, even if the harness is killed.
#
# Descriptors 0 and 1 go to the shells. On 0, a request comes before each shell's own input. Descriptor 2 is a
# pipe that only the harness can close, which ends everything.
# On Linux this process is a subreaper, so daemons that leave their session become its children.
mark=$1 grace=$2 output=$3 scratch='' start='' group=''
exec 3<&2 2>/dev/null

# All but the watcher.
find_children() {
  local file fields pid all=()
  if [[ -e /proc/$$/task/$$/children ]]; then
    read -r -a all <"/proc/$$/task/$$/children"
  else
    for file in /proc/[0-9]*/stat; do
      read -r fields <"$file" && [[ ${fields##*) } == ?" $$ "* ]] && all+=("${fields%% *}")
    done
  fi
  children=()
  for pid in "${all[@]}"; do
    [[ $pid == "$watcher" ]] || children+=("$pid")
  done
  ((${#children[@]}))
}

# Kills what is left of a shell. It fails if something survives.
sweep() {
  [[ -z $group ]] || kill -KILL -- "-$group"
  group='' SECONDS=0
  while find_children; do
    ((SECONDS < grace)) || return 1
    kill -KILL "${children[@]}"
    sleep 0.01
  done
}

# The harness has mostly done this already.
remove_scratch() {
  [[ ! -e $scratch ]] || rm -rf "$scratch" || { chmod -R u+rwx "$scratch" && rm -rf "$scratch"; }
}

finish() {
  trap '' USR1
  if [[ $group ]]; then
    # The harness has stopped reading, and a shell that blocks or dies on its output could not clean up.
    cat <&"$output" >/dev/null &
    kill -TERM -- "-$group"
    SECONDS=0
    while kill -0 "$group" && ((SECONDS < grace)); do sleep 0.05; done
  fi
  sweep
  local status=$?
  remove_scratch
  kill -KILL "$watcher" && wait "$watcher"
  exit "$status"
}

# Bash cannot wait for a process and for a pipe at once, but a signal ends its wait for a process.
trap finish USR1
{ read -r -u 3 || kill -USR1 $$; } </dev/null >/dev/null {output}<&- &
watcher=$!
exec 3<&-

while read -r line; do
  # A shell that ended early has left some of its input.
  [[ $line == "${mark}request "* ]] || continue
  LC_ALL=C read -rN "${line##* }" request || break
  remove_scratch
  eval "$request" # It sets `scratch` and `start`.
  set -m          # The shell gets a process group, and SIGINT is not ignored in it.
  (
    trap : TERM
    eval "$start"
  ) 2>&1 {output}<&- &
  group=$!
  set +m
  wait "$group"
  printf '%sexit\037%d\n' "$mark" $?
  sweep || break
  printf '%sanswer\037clean\n' "$mark"
done
finish
