#!/bin/sh
# usage: setup.sh NEED...
#
# Installs the Debian packages for the needs that this machine does not meet. It looks for the
# thing itself, so a compiler or a Python from elsewhere counts. Without root or passwordless sudo,
# it names the command to run.
set -eu

CC=${CC:-cc}
PYTHON=${PYTHON:-python3}
DATASET=dataset-fashion-mnist

has() { command -v "$1" >/dev/null; }
# shellcheck disable=SC2086 # CC may hold arguments
has_header() { echo "#include <$1>" | $CC ${CFLAGS:-} -E -x c - >/dev/null 2>&1; }
python_says() { "$PYTHON" -c "import os, sys, sysconfig; $1" 2>/dev/null; }

missing_packages() {
    case $1 in
    cc) has_header stdio.h || echo gcc libc6-dev ;;
    c++) has "${CXX:-c++}" || echo g++ ;;
    arm-cc) (CC=aarch64-linux-gnu-gcc CFLAGS='' && has_header stdio.h) ||
        echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
    abigail) has abidw || echo abigail-tools ;;
    clang) ls "$(clang -print-runtime-dir 2>/dev/null)"/libclang_rt.fuzzer*.a >/dev/null 2>&1 ||
        echo clang libclang-rt-dev llvm ;;
    qemu) has qemu-aarch64 || echo qemu-user ;;
    zlib) has_header zlib.h || echo zlib1g-dev ;;
    jansson) has_header jansson.h || echo libjansson-dev ;;
    cmocka) has_header cmocka.h || echo libcmocka-dev ;;
    locales) [ -f /usr/share/i18n/locales/tr_TR ] || echo locales ;;
    simde) has_header simde/simde-common.h || echo libsimde-dev ;;
    opencl) ls /etc/OpenCL/vendors/*.icd >/dev/null 2>&1 || echo pocl-opencl-icd ;;
    clblast) has_header clblast_c.h || echo libclblast-dev ;;
    mpich) has mpiexec.hydra && echo "#include <mpi.h>" | mpicc.mpich -E -x c - >/dev/null 2>&1 ||
        echo mpich libmpich-dev ;;
    iproute2) PATH=$PATH:/sbin has ip || echo iproute2 ;;
    dataset) [ -d "$DEBIAN_DATA" ] || echo $DATASET ;;
    python)
        python_says "import ensurepip" || echo python3-venv
        python_says "os.stat(sysconfig.get_path('include') + '/Python.h')" || echo python3-dev
        ;;
    *) has "$1" || echo "$1" ;;
    esac
}

# shellcheck disable=SC2005,SC2046 # splitting joins the lines
list_missing() { echo $(for need; do missing_packages "$need"; done); }

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

if [ "$(id -u)" = 0 ]; then
    as_root() { "$@"; }
else
    as_root() { sudo -n "$@"; }
fi

apt() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }

missing=$(list_missing "$@")
if [ -n "$missing" ] && has apt-get && as_root true 2>/dev/null; then
    echo "Installing $missing"
    apt update || true # one broken source should not hold up the others' packages
    # shellcheck disable=SC2086
    apt install -y --no-install-recommends --no-upgrade $missing >/dev/null || true
    missing=$(list_missing "$@")
fi

# The data set alone is no obstacle: the Makefile then fetches the publisher's files.
if [ -n "$missing" ] && [ "$missing" != $DATASET ]; then
    has apt-get || fail "Install this system's equivalents of these Debian packages: $missing"
    fail "Some packages are missing, and could not be installed from here. Run this, then try again:" \
        "" "    sudo apt-get update && sudo apt-get install -y $missing" ""
fi

case " $* " in
*" python "*)
    python_says "sys.exit(sys.version_info < (3, 11))" ||
        fail "Cotan needs Python 3.11 or later, and $PYTHON is older. Name another in PYTHON=."
    ;;
esac
