# shellcheck shell=bash
# A Kubernetes node's cgroups and log links, for the exporter's benchmarks.

# rerun_in_sandbox COMMAND...: outside the sandbox, builds cgperf unless CGPERF_BIN names one, runs COMMAND inside as
# root, and exits. Inside, it does nothing.
rerun_in_sandbox() {
  [[ -z ${BENCH_INSIDE:-} ]] || return 0
  apt_install curl busybox-static
  [[ -n ${CGPERF_BIN:-} ]] || cargo build --locked --release --package cgperf
  as_root env BENCH_INSIDE=1 BENCH_SCRAPE_PAUSE="${BENCH_SCRAPE_PAUSE:-}" \
    CGPERF_BIN="${CGPERF_BIN:-${CARGO_TARGET_DIR:-target}/release/cgperf}" ci/sandbox "$@"
  exit
}

# make_pods COUNT [pause]: each has one named container, and with `pause` also a nameless one.
# Sets $leaves to the containers' cgroups, and $hugetlb to on or off.
make_pods() {
  local slice=/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice pods=() n id parent
  [[ -n ${CGPERF_SANDBOX:-} ]] || die "the benchmark needs a private cgroup v2 tree. Run it as root on a host."
  step "Making $1 pods, with kubelet's names"
  # The sandbox has mounts of its own, so the host's logs stay as they are.
  mount -t tmpfs none /var/log
  mkdir /var/log/containers
  leaves=()
  for ((n = 0; n < $1; n++)); do
    read -r id _ < <(sha256sum <<<"$n")
    pods+=("$slice/kubepods-burstable-pod${id:32:8}_${id:40:4}_${id:44:4}_${id:48:4}_${id:52:12}.slice")
    leaves+=("${pods[n]}/cri-containerd-$id.scope")
    [[ ${2:-} != pause ]] || leaves+=("${pods[n]}/cri-containerd-${id:32}${id:0:32}.scope")
    : >"/var/log/containers/service-$n-${id:8:10}_production_app-$id.log"
  done
  printf '%s\0' "${leaves[@]}" | xargs -0 mkdir -p
  # shellcheck disable=SC2034 # The benchmarks print it.
  hugetlb=off
  grep -qw hugetlb /sys/fs/cgroup/cgroup.controllers || return 0
  # shellcheck disable=SC2034
  hugetlb=on
  for parent in /sys/fs/cgroup "${slice%/*}" "$slice" "${pods[@]}"; do echo +hugetlb >"$parent/cgroup.subtree_control"; done
}

# Each container runs once, so that its counts are not 0.
run_each_container() {
  local leaf
  for leaf in "${leaves[@]}"; do (echo "$BASHPID" >"$leaf/cgroup.procs"); done
}
