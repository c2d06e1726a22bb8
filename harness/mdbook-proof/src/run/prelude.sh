# shellcheck shell=bash
# What a snippet shell is told before its first command. The harness replaces @MARK@.
#
# Replies go to descriptor 97, so `exec >file` cannot divert them. Each function ends with the status
# that it began with, so that the next command can read $?.
exec 2>&1 97>&1
shopt -s expand_aliases

# Ends a command's output with its status, and those of the stages of its last pipeline.
__proof() {
  builtin set -- "$?" "${PIPESTATUS[@]}"
  builtin local IFS=' '
  builtin printf '\036@MARK@ done %s\n' "$*" >&97
  return "$1"
}

# Reports each pipeline that has a failed stage. The last one of a subshell is seen only at its
# exit, and that of a function or a sourced file only at its return.
__proof_pipeline() {
  builtin set -- "${PIPESTATUS[@]}"
  builtin local IFS=' '
  if [[ $# -gt 1 && $* == *[1-9]* ]]; then builtin printf '\036@MARK@ pipeline %s\n' "$*" >&97; fi
  if [[ $BASHPID != "$__proof_pid" ]]; then
    __proof_pid=$BASHPID
    builtin trap '{ __proof_pipeline "$_"; } &>/dev/null' EXIT
  fi
}

__proof_watch() {
  builtin set -T -- "$?"
  __proof_pid=$BASHPID
  builtin trap '{ __proof_pipeline "$_"; } &>/dev/null' DEBUG RETURN
  return "$1"
}

__proof_unwatch() {
  builtin set -- "$?"
  builtin trap - DEBUG RETURN
  builtin set +T
  return "$1"
}

# Does nothing, but gives the traps a command to run before.
__proof_pass() {
  builtin set -- "$?"
  return "$1"
}

# Programs that find a dumb terminal behave as if they had none, and a pager would wait for a key.
__proof_enter_terminal() {
  builtin set -- "$?"
  [[ ${TERM-} != dumb ]] || TERM=xterm
  # shellcheck disable=SC2034
  builtin export PAGER=cat
  return "$1"
}

__proof_leave_terminal() {
  builtin set -- "$?"
  [[ ${TERM-} != xterm ]] || TERM=dumb
  return "$1"
}

# Runs the teardown, unless that has been done.
__proof_teardown() {
  builtin set -- "${__proof_teardown_code-}"
  __proof_teardown_code=
  builtin eval "$1"
}

# Covers a command that replaces the EXIT trap and then hangs. It is not kept up, because a shell
# with a TERM trap waits for a program that ignores the signal.
__proof_guard_teardown() {
  builtin set -- "$?"
  [[ $(builtin trap -p TERM) ]] || builtin trap '__proof_teardown </dev/null &>/dev/null; exit 143' TERM
  __proof_is_guarded=1
  return "$1"
}

# Makes the shell tear down however it ends, after any EXIT trap that a snippet has set.
__proof_keep_teardown() {
  builtin eval "builtin set -- $? $(builtin trap -p EXIT)"
  if [[ ${4-} != *__proof_teardown* ]]; then
    builtin trap -- "${4-}"$'\n__proof_teardown </dev/null &>/dev/null' EXIT
  fi
  if [[ ${__proof_is_guarded-} && $(builtin trap -p TERM) == *__proof_teardown* ]]; then builtin trap - TERM; fi
  __proof_is_guarded=
  return "$1"
}
