# shellcheck shell=bash
# The traps by which bash reports what happens inside a command. See prelude.sh, and failures.rs.

# Sets those traps that the page has not taken for itself.
__proof_trace() {
  builtin set -- "$?"
  __proof_flags=-$- __proof_command='' __proof_pid=$BASHPID __proof_count=0 __proof_last_job=${!-}
  if [[ ${__proof_own_traps-} != *DEBUG* ]]; then
    builtin set -T
    __proof_is_stepping=1
    builtin trap '{ __proof_step start "$_" || { builtin trap - RETURN; : "$__proof_word"; }; } &>/dev/null' DEBUG
    builtin trap '{ __proof_step end "$_"; } &>/dev/null' RETURN
  fi
  if [[ ${__proof_own_traps-} != *ERR* ]]; then
    builtin set -E
    builtin trap '{ __proof_step error "$_"; } &>/dev/null' ERR
  fi
  return "$1"
}

__proof_untrace() {
  __proof_note_job
  # Without the DEBUG trap, nothing saw whether the page replaced the ERR trap.
  [[ ${__proof_own_traps-} != DEBUG || $(builtin trap -p ERR) == *__proof_step* ]] || __proof_own_traps+=ERR
  __proof_release ERR
  __proof_release DEBUG
  __proof_flags=
}

# Removes our ERR trap, or our DEBUG and RETURN traps.
__proof_release() {
  if [[ ${__proof_own_traps-} == *$1* ]]; then
    return 0
  elif [[ $1 == ERR ]]; then
    builtin trap - ERR
    [[ $__proof_flags == *E* ]] || builtin set +E
  else
    builtin trap - DEBUG RETURN
    __proof_is_stepping=
    [[ $__proof_flags == *T* ]] || builtin set +T
  fi
}

# Reports that a command starts or has failed, or that a function or a subshell ends. It fails once it has
# removed the DEBUG trap, since bash brings back a RETURN trap that a function removes from inside that one.
__proof_step() {
  # shellcheck disable=SC2124 # Unlike [*], this joins with spaces whatever IFS is.
  local status=$? stages="${PIPESTATUS[@]}"
  [[ ${FUNCNAME[1]-} != __proof* ]] || return 0
  # The DEBUG trap runs before each other trap. Before bash 5.1, the other then finds this very test in
  # BASH_COMMAND, and must go by what the DEBUG trap saw.
  [[ $1 != start && $BASH_COMMAND == *__proof_command* ]] || __proof_command=$BASH_COMMAND
  [[ $__proof_command != *__proof* || $__proof_command == __proof_return* ]] || return 0
  if [[ $BASHPID != "$__proof_pid" ]]; then
    __proof_pid=$BASHPID __proof_count=0 __proof_last_job=${!-} __proof_jobs=
    builtin trap '{ __proof_step end "$_"; __proof_part_with_jobs; } &>/dev/null' EXIT
  fi
  __proof_note_job
  __proof_mark "$1" "$status" "$stages" "$BASHPID" "${#BASH_SOURCE[@]}" "${__proof_command:0:900}"
  [[ $1 == start ]] || return 0
  __proof_word=$2
  case $BASH_COMMAND in
    wait | wait\ [\>\&]* | wait\ [12]\>*) __proof_wait_for_jobs ;;
    disown | disown\ *) __proof_before_disown ;;
    trap | trap\ -p | trap\ -p\ *[DR]*) __proof_release ERR && __proof_release DEBUG ;;
    trap\ -\ *ERR*) __proof_own_traps=${__proof_own_traps:+${__proof_own_traps//ERR/}} ;;
    trap\ -[\ p]*) ;;
    trap\ *\ DEBUG* | trap\ *\ RETURN*) __proof_release DEBUG && __proof_own_traps+=DEBUG ;;
    trap\ *\ ERR*) __proof_release ERR && __proof_own_traps+=ERR ;;
    set\ -*[ET]* | set\ *errtrace*) __proof_flags+=${BASH_COMMAND/errtrace/E} ;;
  esac
  # A long loop would crawl. The ERR trap costs nothing, and stays.
  ((++__proof_count < 10000)) || __proof_release DEBUG
  [[ $__proof_is_stepping ]]
}

# Remembers a job that has just started. A process substitution sets $! too.
__proof_note_job() {
  [[ ${!-} != "$__proof_last_job" ]] || return 0
  __proof_last_job=$!
  [[ $(builtin jobs -l) == *" $! "* ]] || __proof_was_killed || return 0
  __proof_jobs+=" $!"
  __proof_mark job "$!"
}

# Whether a signal has ended $!. Bash drops such a job from its list at once, but keeps the status.
__proof_was_killed() {
  [[ $(LC_ALL=C builtin kill -0 "$!" 2>&1) == *'No such process'* ]] || return 1
  if builtin wait "$!" 2>/dev/null; then return 1; else (($? > 128)); fi
}

# Reports the status of each job that has ended. With `__proof_all`, it waits for the others.
__proof_collect_jobs() {
  local before=$? IFS=' ' pid status running latest crash left=
  [[ ${__proof_jobs-} ]] || return "$before"
  running=$(builtin jobs -lr)
  # Bash keeps the status of each stage only for its latest job.
  latest=$(LC_ALL=C builtin jobs -l %%) || :
  for pid in $__proof_jobs; do
    if [[ ${1-} != __proof_all && $running == *" $pid "* ]]; then
      left+=" $pid"
      continue
    fi
    builtin wait "$pid" && status=0 || status=$?
    if [[ $status == 0 && $latest == *[0-9]' Exit '[1-9]*" $pid "* ]]; then
      status=${latest#*[0-9] Exit }
    fi
    for crash in 132:'Illegal instruction' 134:Aborted 135:'Bus error' 136:'Floating point' 139:Segmentation; do
      [[ $status != 0 || $latest != *[0-9]" ${crash#*:} "*" $pid "* ]] || status=${crash%%:*}
    done
    __proof_mark job "$pid" "${status%% *}"
  done
  __proof_jobs=$left
  return "$before"
}

# The shell is about to lose sight of its jobs. They get half a second in which to fail.
__proof_part_with_jobs() {
  local tries
  for tries in {1..10}; do
    __proof_collect_jobs || :
    [[ ${__proof_jobs-} && $tries -lt 10 ]] || return 0
    command -p sleep 0.05
  done
}

# A job that ends meanwhile is no longer there to be disowned, which must not fail the command.
__proof_before_disown() {
  [[ "${__proof_jobs-} " == *" ${!-} "* && ${!-} ]] || return 0
  __proof_part_with_jobs
  # shellcheck disable=SC2317,SC2329
  [[ "$__proof_jobs " == *" $! "* ]] || disown() { builtin unset -f disown; }
}

# A `wait` without arguments forgets every status, so this comes before it.
__proof_wait_for_jobs() {
  while [[ $(builtin jobs -lr) == *$'\n '*' | '* ]]; do command -p sleep 0.05; done
  __proof_collect_jobs __proof_all
}
