# shellcheck shell=bash
# Starts snippet shells, one after another, and sees that nothing outlives each, even if the harness is killed.
#
# Descriptors 0 and 1 go to the shells. Descriptor 2 is a pipe that only the harness can close. On it come a
# request for each shell, and `f` once that shell has finished.
# On Linux this process is a subreaper, so daemons that leave their session become its children.
mark=$1 grace=$2 output=$3 scratch='' start=''
exec 3<&2 2>/dev/null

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

# The harness has mostly done this already.
remove_scratch() {
  [[ ! -e $scratch ]] || rm -rf "$scratch" || { chmod -R u+rwx "$scratch" && rm -rf "$scratch"; }
}

while read -r -d '' -u 3 request; do
  remove_scratch
  eval "$request" # It sets `scratch` and `start`.
  set -m          # The shell gets a process group, and SIGINT is not ignored in it.
  (
    trap : TERM
    eval "$start"
    printf '%sexit\037%d\n' "$mark" $?
  ) 2>&1 3<&- {output}<&- &
  group=$!
  set +m

  # A status above 128 means that the second has passed.
  until read -r -n 1 -t 1 -u 3 news || (($? <= 128)); do
    kill -0 "$group" || printf '%sexit\037137\n' "$mark"
  done
  if [[ $news != f ]]; then
    # The harness has stopped reading, and a shell that blocks or dies on its output could not clean up.
    cat <&"$output" >/dev/null &
    kill -TERM -- "-$group"
    SECONDS=0
    while kill -0 "$group" && ((SECONDS < grace)); do sleep 0.05; done
  fi
  kill -KILL -- "-$group"
  wait "$group"

  SECONDS=0
  while find_children && ((SECONDS < grace)); do
    kill -KILL "${children[@]}"
    sleep 0.01
  done
  [[ $news == f && ${#children[@]} == 0 ]] || break
  printf '%sanswer\037clean\n' "$mark"
done
remove_scratch
((${#children[@]} == 0))
