# shellcheck shell=bash
# Builds what the guests boot, under $IMAGES: kernels and root file systems from Debian's packages, and our programs.

COMMON_PACKAGES=(bash busybox-static coreutils findutils grep jq libc-bin libcap2-bin linux-perf mawk mount procps sed
  sudo util-linux)
SYSTEMD_PACKAGES=(dbus dbus-user-session libpam-systemd systemd)
SLURM_PACKAGES=(munge slurm-client slurmctld slurmd)

# guest_apt ARCH[-SUITE] PROGRAM ARGUMENT...: apt with a state of its own, in which nothing is installed.
# It has the host's sources or, with -SUITE, that suite of Debian from the host's mirror.
guest_apt() {
  local arch=${1%%-*} suite=${1#*-} program=$2 state=$IMAGES/apt-$1 mirror
  local options=(-qq "-oAPT::Architecture=$arch" "-oAPT::Architectures=$arch" "-oDir::State::Lists=$state/lists"
    "-oDir::State::status=$state/status" "-oDir::Cache=$state/cache" -oDebug::NoLocking=1 "-oAPT::Sandbox::User=$(id -un)")
  [[ $1 == "$arch" ]] || options+=("-oDir::Etc::SourceList=$state/sources.list" -oDir::Etc::SourceParts=/dev/null)
  if [[ ! -e $state/updated ]]; then
    mkdir -p "$state"/{lists,cache/archives}/partial
    touch "$state/status"
    if [[ $1 != "$arch" ]]; then
      # shellcheck disable=SC2016 # apt expands it.
      mirror=$(guest_apt "$arch" apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
      [[ -n $mirror ]] || die "apt's sources name no mirror of Debian 12, from which the lab takes its guests."
      echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
    fi
    apt-get "${options[@]}" update >&2
    touch "$state/updated"
  fi
  shift 2
  "$program" "${options[@]}" "$@"
}

# fetch_qemu: unpacks a newer x86 emulator in $IMAGES/qemu/. It uses the libraries of Debian 12's own, 7.2, which can
# leave a CPU trapping for ever on a stale breakpoint when the kernel patches its own code, as it does for perf events.
fetch_qemu() {
  local package
  [[ ! -d $IMAGES/qemu ]] || return 0
  step "Fetching QEMU from Debian's backports"
  mkdir "$WORK/qemu"
  (cd "$WORK/qemu" && guest_apt amd64-bookworm-backports apt-get download qemu-system-{x86,common,data} seabios)
  for package in "$WORK"/qemu/*.deb; do dpkg-deb --extract "$package" "$WORK/qemu/files"; done
  mv "$WORK/qemu/files" "$IMAGES/qemu"
}

archive() { (cd "$1" && find . | cpio --quiet --create --format newc --owner 0:0); }

# build_kernel ARCH PACKAGE: makes $IMAGES/PACKAGE/, with vmlinuz and the modules that containers, a node's network and
# ci/lab.d/sicknesses need.
build_kernel() {
  local arch=$1 kernel=$IMAGES/$2 package
  local wanted='vmlinuz-.*|(overlay|loop|fuse|squashfs|veth|virtio.*|.*failover)\.ko.*'
  [[ $(cat "$kernel/wanted" 2>/dev/null) != "$wanted" ]] || return 0
  step "Fetching $2"
  package=$(guest_apt "$arch" apt-cache depends "$2" | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }') ||
    die "apt does not know $2 for $arch. The lab takes its guests from the host's sources, which must be Debian 12's."
  (cd "$WORK" && guest_apt "$arch" apt-get download "${package:=$2}" && mv "$package"_*.deb kernel.deb)
  mkdir "$WORK/kernel"
  # A kernel may have some of them built in.
  dpkg-deb --extract "$WORK/kernel.deb" "$WORK/$2"
  find "$WORK/$2" -type f -regextype egrep -regex ".*/($wanted)" -exec mv -t "$WORK/kernel" {} +
  mv "$WORK"/kernel/vmlinuz-* "$WORK/kernel/vmlinuz"
  echo "$wanted" >"$WORK/kernel/wanted"
  rm -rf "$kernel"
  mv "$WORK/kernel" "$kernel"
}

# build_module PACKAGE NAME: builds ci/lab.d/NAME for that amd64 kernel, in $WORK/NAME/. The host never loads it.
build_module() {
  local release source
  [[ ! -d $WORK/$2 ]] || return 0
  release=$(grep -aoP 'vermagic=\K\S+' "$IMAGES/$1/loop.ko")
  apt_install make "linux-headers-$release"
  step "Building $2 for Linux $release"
  cp -r "$REPO/ci/lab.d/$2" "$WORK/$2"
  source=$(basename "$WORK/$2"/*.c .c)
  echo "obj-m := $source.o" >"$WORK/$2/Kbuild"
  make -s -C "/usr/src/linux-headers-$release" M="$WORK/$2" KCFLAGS=-Werror modules >&2
}

# image KIND ARCH: prints the path of the archive that build_KIND fills, after making it if its recipe has changed.
image() {
  local recipe folder=$WORK/$1-$2
  recipe=$({
    declare -f "build_$1" add_packages add_newer_packages unpack
    declare -p COMMON_PACKAGES SYSTEMD_PACKAGES SLURM_PACKAGES
    cat "$REPO/ci/install-apptainer"
  } | sha256sum)
  local file=$IMAGES/$1-$2-${recipe:0:12}.cpio
  if [[ ! -e $file ]]; then
    step "Building the $2 guests' $1 image"
    "build_$1" "$2" "$folder" >&2
    archive "$folder" >"$file.new"
    mv "$file.new" "$file"
  fi
  echo "$file"
}

# build_root ARCH FOLDER: what every guest has.
build_root() {
  local arch=$1 root=$2 packages=("${COMMON_PACKAGES[@]}") deb folder
  [[ $arch != amd64 ]] || packages+=("${SYSTEMD_PACKAGES[@]}")
  # Debian's mirrors drop a version once it is replaced, so old lists are of no use.
  rm -rf "$IMAGES/apt-$arch"
  guest_apt "$arch" apt-get install --download-only --no-install-recommends --yes "${packages[@]}" >/dev/null

  mkdir -p "$root"/{dev,home,mnt,opt,proc,root,run,sys,tmp,var/log,var/tmp}
  for folder in bin lib lib64 sbin; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
  done
  # No maintainer script runs, since the host could not run an arm64 one. lab.d/init does the little that is needed.
  for deb in "$IMAGES/apt-$arch"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -xp --keep-directory-symlink -C "$root"
    rm "$deb"
  done
  # The guest unpacks every byte under emulation.
  rm -rf "$root"/usr/share/{doc,info,locale,man,perl*} "$root"/usr/lib/{python3*,*/gconv,*/perl,*/perl-base} \
    "$root"/usr/bin/{perl,python}*
  ln -s mawk "$root/usr/bin/awk"
  ln -sf bash "$root/usr/bin/sh"
}

# build_systemd ARCH FOLDER: what an arm64 login guest needs beyond its root image.
build_systemd() {
  local missing
  rm -rf "$IMAGES/apt-$1"
  closure "$1" "${COMMON_PACKAGES[@]}" >"$2.present"
  closure "$1" "${COMMON_PACKAGES[@]}" "${SYSTEMD_PACKAGES[@]}" >"$2.wanted"
  mapfile -t missing < <(comm -13 "$2.present" "$2.wanted")
  unpack "$1" "$2" "${missing[@]}"
}

# build_apptainer ARCH FOLDER: what is laid over the root of a guest that requires Apptainer.
build_apptainer() {
  local arch=$1 root=$2 helpers=(bin/{fuse-overlayfs,mksquashfs,squashfuse_ll,unsquashfs})
  if [[ $arch == amd64 ]]; then
    "$REPO/ci/install-apptainer" >/dev/null
    mkdir -p "$root"/{usr/bin,opt/apptainer/{bin,var/apptainer/mnt/session}}
    (cd "$TOOLS/apptainer" && cp -a --parents bin/apptainer "${helpers[@]}" etc/apptainer libexec/apptainer \
      lib/lib{fuse3,lz4,lzma,lzo2,seccomp,z,zstd}.so* "$root/opt/apptainer")
    ln -s /opt/apptainer/bin/apptainer "$root/usr/bin/apptainer"
    return
  fi
  # Only Debian unstable builds it for arm64.
  add_newer_packages "$arch-sid" "$root" fuse-overlayfs squashfs-tools squashfuse
  unpack "$arch-sid" "$root" apptainer libseccomp2 libsqlite3-0
}

# closure ARCH[-SUITE] PACKAGE...: prints these packages and all that they depend on.
closure() { guest_apt "$1" apt-get install --simulate --no-install-recommends "${@:2}" | awk '$1 == "Inst" { print $2 }' | sort; }

# unpack ARCH[-SUITE] FOLDER PACKAGE...
unpack() {
  local root=$2 debs folder deb
  debs=$(mktemp -d "$WORK/debs.XXXXXX")
  (cd "$debs" && guest_apt "$1" apt-get download "${@:3}")
  for folder in bin lib sbin; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
  done
  for deb in "$debs"/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -xp --keep-directory-symlink -C "$root"; done
  rm -rf "${root:?}"/{bin,lib,sbin} "$root"/usr/share/{doc,info,locale,man} "$root"/usr/lib/*/gconv
}

# add_packages ARCH FOLDER PACKAGE...: unpacks these, and whatever they depend on that a login guest lacks.
add_packages() {
  local arch=$1 root=$2 missing
  rm -rf "$IMAGES/apt-$arch"
  closure "$arch" "${COMMON_PACKAGES[@]}" "${SYSTEMD_PACKAGES[@]}" >"$root.present"
  closure "$arch" "${COMMON_PACKAGES[@]}" "${SYSTEMD_PACKAGES[@]}" "${@:3}" >"$root.wanted"
  mapfile -t missing < <(comm -13 "$root.present" "$root.wanted")
  unpack "$arch" "$root" "${missing[@]}"
}

# add_newer_packages ARCH-SUITE FOLDER PACKAGE...: unpacks these from a later Debian, with that suite's libraries, on
# which Debian 12's programs run too. Those of D-Bus, PAM and systemd stay, since each is tied to its programs.
add_newer_packages() {
  local libraries
  rm -rf "$IMAGES/apt-$1"
  closure "$1" "${@:3}" >"$2.wanted"
  mapfile -t libraries < <(grep -E '^(lib|zlib)' "$2.wanted" | grep -vE '^lib(dbus|pam|systemd-shared)')
  unpack "$1" "$2" "${@:3}" "${libraries[@]}"
}

# The rest are laid over the root of a guest whose `with` names them. Each takes ARCH and FOLDER.
build_slurm() { add_newer_packages "$1-trixie" "$2" "${SLURM_PACKAGES[@]}" slurm-wlm-basic-plugins; }

build_slurm-22() { add_packages "$1" "$2" "${SLURM_PACKAGES[@]}"; }

build_directory() { add_packages "$1" "$2" libnss-myhostname libnss-systemd; }

build_podman() {
  add_packages "$1" "$2" crun podman uidmap
  # The guests' containers have no network.
  rm -r "$2/usr/lib/cni"
}

build_docker() {
  add_packages "$1" "$2" docker.io
  rm "$2"/usr/bin/{ctr,containerd-shim,containerd-shim-runc-v1}
}

build_kubelet() {
  add_packages "$1" "$2" containerd containernetworking-plugins runc
  rm "$2"/usr/bin/{containerd-shim,containerd-shim-runc-v1}
  find "$2/usr/lib/cni" -type f ! -name ptp ! -name host-local ! -name loopback -delete
  conda_install kubernetes "${KUBERNETES_PACKAGES[@]}"
  # Debian builds Prometheus without its discovery of pods.
  conda_install prometheus prometheus
  install -D -t "$2/usr/local/bin" "$TOOLS"/kubernetes/bin/{kubectl,kubelet} "$TOOLS/prometheus/bin/prometheus"
}

build_postgresql() {
  add_packages "$1" "$2" numactl postgresql-15
  # Its just-in-time compiler is most of its size.
  rm -rf "$2"/usr/lib/*/lib{LLVM,z3}* "$2"/usr/lib/postgresql/*/lib/{bitcode,llvmjit*} "$2"/usr/{lib/*,share}/perl*
}

build_java() { add_packages "$1" "$2" openjdk-17-jre-headless; }

# build_static: puts the static cgperf in $WORK/static.
build_static() {
  local program
  [[ ! -e $WORK/static ]] || return 0
  if [[ -n $programs ]]; then program=$programs/cgperf; else program=$("$REPO/ci/static" "${LAB_PROFILE:-release}"); fi
  strip -o "$WORK/static" "$program"
}

# build_programs ARCH: puts our programs and the live tests, built for the guest, in $WORK/ARCH/.
build_programs() {
  local bin=$WORK/$1 strip=strip cargo=(cargo build --manifest-path "$REPO/Cargo.toml") program
  step "Building the programs for $1"
  # For amd64 these are the very files that `cargo test` builds.
  cargo+=(--bins --example demo-load --test live)
  if [[ $1 == arm64 ]]; then
    local target=aarch64-unknown-linux-gnu
    apt_install gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    [[ -d $(rustc --print target-libdir --target $target) ]] || rustup target add $target ||
      die "Rust's standard library for $target is missing. Install it as you installed Rust."
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    strip=aarch64-linux-gnu-strip
    # No arm64 guest has a cluster, and its client takes long to build.
    cargo+=(--target "$target" --no-default-features --features cgperf/serve)
  fi
  mkdir -p "$bin"
  "${cargo[@]}" --message-format json-render-diagnostics | jq -r '.executable // empty' >"$WORK/programs"
  while read -r program; do
    # A test's file name ends in a hash.
    "$strip" -o "$bin/$(basename "$program" | sed -E 's/-[0-9a-f]{16}$/-tests/')" "$program"
  done <"$WORK/programs"
}
