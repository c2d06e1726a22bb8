# shellcheck shell=bash
# The functions that a snippet shell gets with `traps.sh`, once it needs one of them. See prelude.sh.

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
