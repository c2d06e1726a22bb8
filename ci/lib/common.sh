# shellcheck shell=bash
# What the scripts in ci/ share. Source it; do not run it.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Programs that the scripts install for themselves.
TOOLS=${CI_TOOLS:-$REPO/target/tools}
# shellcheck disable=SC2034 # ci/fleet and ci/lab use it.
KUBERNETES_PACKAGES=(kubernetes-{server,client,node}"=1.34" etcd)

step() { printf '\n== [%dm%02ds] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# apt_install PACKAGE...: installs the Debian packages that are missing.
apt_install() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "this step installs Debian packages ($*). Run it on Debian or Ubuntu."
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_install NAME SPEC...: installs conda-forge packages in $TOOLS/NAME, once for each list of specs.
conda_install() {
  local prefix=$TOOLS/$1
  shift
  [[ $(cat "$prefix/.specs" 2>/dev/null) != "$*" ]] || return 0
  command -v micromamba >/dev/null || die "micromamba is needed to install $*. Install it and put it on PATH."
  step "Installing $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$prefix/.specs"
}

# pip_install NAME REQUIREMENT...: installs PyPI packages in the virtual environment $TOOLS/NAME, once for each list.
pip_install() {
  local prefix=$TOOLS/$1
  shift
  [[ $(cat "$prefix/.specs" 2>/dev/null) != "$*" ]] || return 0
  apt_install python3-venv
  step "Installing $*"
  /usr/bin/python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet "$@" >&2
  echo "$*" >"$prefix/.specs"
}
