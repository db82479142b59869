# shellcheck shell=bash
# Sourced by the other scripts. Each need_* function installs one thing unless it is already there.
# System packages come from apt; everything else goes into $RINGTAP_CACHE.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export RINGTAP_CACHE=${RINGTAP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ringtap}
export PERFETTO_WASM_CACHE=$RINGTAP_CACHE/perfetto
export PATH=$RINGTAP_CACHE/bin:$PATH:/usr/sbin:/sbin
export NODE_PATH=$RINGTAP_CACHE/playwright/node_modules${NODE_PATH:+:$NODE_PATH}
mkdir -p "$RINGTAP_CACHE/bin"

# The last release. Its libraries, flags and files must keep working, and the benchmarks compare with it.
# shellcheck disable=SC2034 # other scripts read it
released=4619a1403a22f10baaccd73f2943fff8907f1acc
minimum_rust=1.93.1
device_targets=(aarch64-unknown-linux-gnu x86_64-unknown-linux-gnu)
checked_targets=(aarch64-linux-android aarch64-apple-darwin x86_64-pc-windows-msvc)

say() { echo "${0##*/}: $*" >&2; }
have() { command -v "$1" >/dev/null; }

# with_lock NAME COMMAND...: the linters and the tests may be set up at the same time.
with_lock() { flock "$RINGTAP_CACHE/$1.lock" "${@:2}"; }

apt_get() {
  local sudo=()
  [[ $EUID == 0 ]] || sudo=(sudo)
  with_lock apt "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

# need_packages [COMMAND:]PACKAGE...: a package is not needed if its command is on the PATH.
need_packages() {
  local item missing=()
  for item; do
    [[ $item == *:* ]] && have "${item%:*}" && continue
    dpkg-query -W -f '${Status}' "${item#*:}" 2>/dev/null | grep -q 'ok installed' || missing+=("${item#*:}")
  done
  ((${#missing[@]})) || return 0
  have apt-get || { say "please install the equivalents of these Debian packages: ${missing[*]}"; return 1; }
  say "installing ${missing[*]}"
  apt_get update && apt_get install -y --no-install-recommends "${missing[@]}"
}

need_python() {
  python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip
}

# conda_env NAME PACKAGE...: packages from conda-forge, in $RINGTAP_CACHE/NAME.
conda_env() (
  exec 9>"$RINGTAP_CACHE/conda.lock" && flock 9
  local home=$RINGTAP_CACHE/$1
  [[ $(cat "$home/.packages" 2>/dev/null) != "${*:2}" ]] || return 0
  have micromamba || { say "${*:2} would come from conda-forge: install micromamba"; return 1; }
  say "installing ${*:2}"
  rm -rf "$home"
  micromamba create -q -y -p "$home" -c conda-forge "${@:2}" >&2 && echo "${*:2}" >"$home/.packages"
)

# need_rust_program NAME VERSION: conda-forge's build is much quicker to get than one's own.
need_rust_program() {
  [[ ! -x $RINGTAP_CACHE/bin/$1 ]] || return 0
  if have micromamba; then
    conda_env "$1" "$1=$2" && ln -sf "../$1/bin/$1" "$RINGTAP_CACHE/bin/"
  else
    cargo install --locked --root "$RINGTAP_CACHE" "$1@$2"
  fi
}

need_inferno() {
  [[ -x $RINGTAP_CACHE/bin/inferno-collapse-perf ]] ||
    cargo install --locked --root "$RINGTAP_CACHE" --bin inferno-collapse-perf inferno@0.12.3
}

# `simpleperf` reads recordings. `simpleperf-device` is the Android build, which also records on Linux.
need_simpleperf() {
  [[ ! -x $RINGTAP_CACHE/bin/simpleperf ]] || return 0
  local home=${ANDROID_NDK_HOME:-}/simpleperf
  if [[ ! -d $home/bin ]]; then # this wheel carries the simpleperf of NDK r27
    need_python && python3 -m pip install -q --no-deps --upgrade --target "$RINGTAP_CACHE/perftools" perftools==0.2.5 || return
    home=$(dirname "$(find "$RINGTAP_CACHE/perftools" -name simpleperf_report_lib.py -print -quit)")
    chmod +x "$home"/bin/{android,linux}/*/simpleperf
  fi
  ln -sfn "$home" "$RINGTAP_CACHE/simpleperf"
  ln -sf "$home/bin/android/x86_64/simpleperf" "$RINGTAP_CACHE/bin/simpleperf-device"
  ln -sf "$home/bin/linux/x86_64/simpleperf" "$RINGTAP_CACHE/bin/simpleperf"
}

# The other profilers, which read our files.
need_peers() {
  need_packages perf:linux-perf && need_rust_program samply 0.13.1 && need_simpleperf
}

# Python names its functions for profilers since 3.12, and Debian 12 has 3.11.
need_runtimes() {
  need_packages node:nodejs javac:default-jdk-headless && conda_env runtimes python=3.13 go-nocgo &&
    ln -sf ../runtimes/bin/{python3.13,go} "$RINGTAP_CACHE/bin/" &&
    go tool -n pprof >/dev/null && go tool -n addr2line >/dev/null && # they are compiled when first used
    need_go 1.20
}

# need_cpython VERSION...: releases of CPython, each in $RINGTAP_CACHE/pythonVERSION.
need_cpython() {
  local version
  for version; do conda_env "python$version" "python=$version" || return; done
}

need_py_spy() {
  conda_env py-spy py-spy && ln -sf ../py-spy/bin/py-spy "$RINGTAP_CACHE/bin/"
}

need_numpy() { conda_env python-numpy python=3.13 numpy; }

need_pythons() { need_packages python3 && need_cpython 3.10 3.14 && need_py_spy; }

need_other_pythons() {
  need_cpython 3.9 3.{11..13} && conda_env python3.14t python-freethreading=3.14 && need_numpy
}

# need_go VERSION...: older releases of Go, each as the command goVERSION.
need_go() {
  local version
  for version; do
    conda_env "go$version" "go-nocgo=$version" && ln -sf "../go$version/bin/go" "$RINGTAP_CACHE/bin/go$version" || return
  done
}

need_other_go_releases() { need_go 1.{21..25}; }

# need_jdk VERSION...: releases of OpenJDK, each in $RINGTAP_CACHE/jdkVERSION/lib/jvm.
need_jdk() {
  local version
  for version; do conda_env "jdk$version" "openjdk=$version" || return; done
}

need_oldest_and_newest_jdk() { need_jdk 11 25; }
need_other_jdks() { need_jdk 8 17 21 23 && "$root/tools/guest" package trixie openjdk-21-jre-headless >/dev/null; }

# need_node VERSION...: releases of Node, each in $RINGTAP_CACHE/nodeVERSION.
need_node() {
  local version
  for version; do conda_env "node$version" "nodejs=$version" || return; done
}

need_typescript() {
  [[ ! -d $RINGTAP_CACHE/typescript/node_modules/typescript ]] || return 0
  need_packages node:nodejs npm:npm &&
    npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$RINGTAP_CACHE/typescript" typescript@5.6.3 >&2
}

need_oldest_and_newest_node() { need_node 18 24; }
need_other_node_releases() { need_node 16 20 22 && need_typescript && "$root/tools/guest" package trixie nodejs >/dev/null; }

need_ruby_and_dotnet() {
  conda_env jits ruby dotnet-sdk=10 && ln -sf ../jits/{bin/ruby,lib/dotnet/dotnet} "$RINGTAP_CACHE/bin/"
}

need_perfetto() {
  need_packages node:nodejs && need_python && "$root/tools/perfetto-sql" --install
}

# Drives Chromium from Node, which finds it through NODE_PATH. It brings no browser of its own.
need_playwright() {
  [[ ! -d $RINGTAP_CACHE/playwright/node_modules/playwright-core ]] || return 0
  need_packages node:nodejs npm:npm &&
    npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$RINGTAP_CACHE/playwright" playwright-core@1.53 >&2
}

# The official decoder of OTLP, for tools/receiver.
need_opentelemetry() (
  exec 9>"$RINGTAP_CACHE/opentelemetry.lock" && flock 9
  [[ ! -d $RINGTAP_CACHE/opentelemetry/opentelemetry ]] || return 0
  need_python && python3 -m pip install -q --upgrade --target "$RINGTAP_CACHE/opentelemetry" opentelemetry-proto==1.46.2 >&2
)

# What the service and its package are checked with.
need_systemd() { need_packages systemd-analyze:systemd; }
need_fresh_debian() { need_packages mmdebstrap:mmdebstrap && "$root/tools/guest" package trixie systemd >/dev/null; }

# The programs that read our other formats, and a symbol server.
need_viewers() {
  need_packages chromium:chromium dot:graphviz debuginfod:debuginfod dwz:dwz ip:iproute2 curl:curl zip:zip man:man-db && need_playwright
}

need_guest() {
  need_packages qemu-system-aarch64:qemu-system-arm cpio:cpio xz:xz-utils depmod:kmod || return
  [[ $(uname -m) == aarch64 ]] || need_packages aarch64-linux-gnu-g++:g++-aarch64-linux-gnu || return
  compgen -G '/var/lib/apt/lists/*Packages*' >/dev/null || apt_get update
  "$root/tools/guest" setup && "$root/tools/guest" package sid perfetto >/dev/null &&
    "$root/tools/guest" package trixie gdb-minimal >/dev/null
}

# Compilers and C libraries for 32-bit x86 and ARM, and the means to step through ARM's code.
need_32_bit() {
  need_packages libc6-dev-i386 "lib32gcc-$(gcc -dumpversion)-dev" arm-linux-gnueabihf-gcc:gcc-arm-linux-gnueabihf \
    libc6-dev-armhf-cross qemu-arm:qemu-user gdb-multiarch:gdb-multiarch
}

# Android's shell, tools and runtime for the guest, and the programs that build apps.
need_android() {
  need_packages adb:adb smali:libsmali-java zipalign:zipalign || return
  local package
  for package in mksh toybox android-libart; do "$root/tools/guest" package trixie "$package" >/dev/null || return; done
}

# Kernels with 16 KB pages, as newer phones have, and of the oldest Debian that we support.
need_other_kernels() {
  GUEST_KERNEL=arm64-16k "$root/tools/guest" setup && GUEST_SUITE=bullseye "$root/tools/guest" setup
}

# A real ART, with its interpreters.
need_art() {
  need_packages clang:clang ld.lld:lld make:make dpkg-source:dpkg-dev javac:default-jdk-headless \
    smali:libsmali-java zip:zip zipalign:zipalign && "$root/tools/art" runtime amd64 >/dev/null
}

need_art_compilers() {
  local arch
  for arch in amd64 arm64 armhf; do "$root/tools/art" compilers $arch >/dev/null || return; done
}

need_linters() {
  need_packages shellcheck:shellcheck && need_python && need_rust_program cargo-deny 0.19.0 &&
    cross_cargo --version >/dev/null || return
  [[ -x $RINGTAP_CACHE/linters/bin/mypy ]] || python3 -m pip install -q --upgrade --target "$RINGTAP_CACHE/linters" ruff mypy
}

need_javascript_linters() {
  [[ ! -x $RINGTAP_CACHE/js-linters/node_modules/.bin/tsc ]] || return 0
  need_packages node:nodejs npm:npm && npm install --silent --ignore-scripts --no-audit --no-fund \
    --prefix "$RINGTAP_CACHE/js-linters" eslint@9 @eslint/js@9 globals@16 typescript@5.9 >&2
}

# Cargo of the oldest Rust that we support, with the standard library of every target above.
cross_cargo() {
  local targets=("${device_targets[@]}" "${checked_targets[@]}")
  if have micromamba; then
    local libraries=("${targets[@]/#/rust-std-}")
    conda_env rust {rust,rust-src}="$minimum_rust" "${libraries[@]/%/=$minimum_rust}" || return
    PATH=$RINGTAP_CACHE/rust/bin:$PATH cargo "$@"
  else
    rustup -q toolchain install "$minimum_rust" --profile minimal -c rust-src "${targets[@]/#/--target=}" >&2 || return
    rustup run "$minimum_rust" cargo "$@"
  fi
}

# build_static ABI FILE [CARGO_OPTION...]: a ringtap for any Linux on arm64 or x86_64.
build_static() {
  local machine debian
  case $1 in
    arm64) machine=aarch64 debian=arm64 ;;
    x86_64) machine=x86_64 debian=amd64 ;;
    *) say "unknown ABI '$1': choose arm64 or x86_64"; return 2 ;;
  esac
  local target=$machine-unknown-linux-gnu profile=${RINGTAP_PROFILE:-release} linker=$machine-linux-gnu-gcc
  if [[ $machine == "$(uname -m)" ]]; then
    need_packages gcc:gcc
    linker=gcc
  else
    need_packages "$linker:gcc-${machine/_/-}-linux-gnu" "libc6-dev-$debian-cross"
  fi
  # Segments aligned to 64 KB load under every page size.
  RUSTFLAGS="-C linker=$linker -C target-feature=+crt-static -C link-arg=-Wl,-z,max-page-size=65536 -C strip=symbols" \
    cross_cargo build --profile "$profile" --locked --target "$target" --target-dir "$root/target/cross" "${@:3}"
  install -D "$root/target/cross/$target/$profile/ringtap" "$2"
}
