# shellcheck shell=bash
# Starts a snippet shell, and sees that nothing outlives it, even if the harness is killed.
#
# Descriptors 0 and 1 go to the shell. Descriptor 2 is a pipe that only the harness can close.
# On Linux this process is a subreaper, so daemons that leave their session become its children.
wrapper=$1 mark=$2 scratch=$3 grace=$4 output=$5
exec 3<&2 2>&1

set -m # The shell gets a process group, and SIGINT is not ignored in it.
(
  trap : TERM
  eval "$wrapper bash --noprofile --norc"
  printf '%sexit\037%d\n' "$mark" $?
) 3<&- {output}<&- &
group=$!
set +m
exec </dev/null >/dev/null 2>&1

read -r -u 3
if [[ $REPLY != finished ]]; then
  # The harness has stopped reading, and a shell that blocks or dies on its output could not clean up.
  cat <&"$output" &
  kill -TERM -- "-$group"
  SECONDS=0
  while kill -0 "$group" && ((SECONDS < grace)); do sleep 0.05; done
fi
kill -KILL -- "-$group"
wait "$group"

find_children() {
  local file fields
  children=()
  if [[ -e /proc/$$/task/$$/children ]]; then
    read -r -a children <"/proc/$$/task/$$/children"
  else
    for file in /proc/[0-9]*/stat; do
      read -r fields <"$file" && [[ ${fields##*) } == ?" $$ "* ]] && children+=("${fields%% *}")
    done
  fi
  ((${#children[@]}))
}

SECONDS=0
while find_children && ((SECONDS < grace)); do
  kill -KILL "${children[@]}"
  sleep 0.01
done
rm -rf "$scratch" || { chmod -R u+rwx "$scratch" && rm -rf "$scratch"; }
((${#children[@]} == 0))
