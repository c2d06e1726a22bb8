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

# Evaluates so many bytes of the shell's input.
__proof_load() {
  builtin set -- "$?" "$1"
  LC_ALL=C builtin read -rN"$2" __proof_code
  builtin eval "$__proof_code"
  return "$1"
}
