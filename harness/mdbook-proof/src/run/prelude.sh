# shellcheck shell=bash
# What a snippet shell is told before its first command. The harness replaces @MARK@.
#
# Marks go to descriptor 97, so `exec >file` cannot divert them. Each function that the harness calls ends with
# the status that it began with, so that the next command can read $?, and is given $_ as its last argument.
exec 2>&1 97>&1
shopt -s expand_aliases

# Writes one of the marks that `marks.rs` reads. The arguments are its fields.
__proof_mark() {
  local IFS=$'\037'
  builtin printf '\036@MARK@%s\n' "${*//$'\n'/$'\035'}" >&97
}

# Ends a command's output. The arguments are the values of the variables that the command names.
__proof() {
  # shellcheck disable=SC2124 # Unlike [*], this joins with spaces whatever IFS is.
  local status=$? stages="${PIPESTATUS[@]}"
  [[ -z ${__proof_flags-} ]] || __proof_untrace
  __proof_mark 'done' "$status" "$stages" "$-" "${__proof_own_traps-}" "${PWD-}" "${PATH-}" "${@:1:$#-1}"
  return "$status"
}

# Tells the harness what some code prints.
__proof_answer() {
  builtin set -- "$?" "$1"
  __proof_mark answer "$(builtin eval "$2")"
  return "$1"
}

__proof_return() {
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
