# shellcheck shell=bash
# The host's part of a guest that is a Kubernetes node. An emulator is too slow for the control plane, so that runs here,
# on loopback. The guest's network leads nowhere else.

# The first address of ci/demo/cluster's services, which its certificate names.
API_SERVER=10.0.0.1:443

is_node() { [[ " $(setting "$1" with) " == *" kubelet "* ]]; }

# prepare_nodes: installs the control plane, and builds the static cgperf that nodes have in place of the usual one.
prepare_nodes() {
  apt_install busybox-static curl openssl
  conda_install kubernetes "${KUBERNETES_PACKAGES[@]}"
  build_static
}

# start_cluster NAME: sets $cluster to the control plane's process id, and $network to QEMU's arguments.
start_cluster() {
  local settings=$WORK/$1/kubeconfig lab=$WORK/$1/top/lab state port
  rm -f "$settings"
  exec {state}< <(PATH=$PATH:$TOOLS/kubernetes/bin exec setpriv --pdeathsig TERM "$REPO/ci/demo/cluster" --for-nodes "$settings")
  # shellcheck disable=SC2034 # ci/lab uses it.
  cluster=$!
  read -r -u "$state" || die "$1: the control plane did not start."
  port=$(grep -oP '127.0.0.1:\K\d+' "$settings")
  # shellcheck disable=SC2034 # ci/lab uses it.
  network=(-nic "user,model=virtio-net-pci,restrict=on,net=10.0.0.0/24,guestfwd=tcp:$API_SERVER-cmd:busybox nc 127.0.0.1 $port")

  mkdir -p "$lab/account"
  cp "$WORK/static" "$lab/cgperf"
  cp "$(grep -oP 'certificate-authority: "\K[^"]+' "$settings")" "$lab/account/ca.crt"
  grep -oP 'token: "\K[^"]+' "$settings" | tr -d '\n' >"$lab/account/token"
  sed -E "s|127.0.0.1:$port|$API_SERVER|; s|(certificate-authority:) \"[^\"]+\"|\1 /lab/account/ca.crt|" "$settings" >"$lab/kubeconfig"
  cp "${CGPERF_NRT_CRD:-$REPO/book/src/deploy/minimal-crd.yaml}" "$lab/crd.yaml"
}
