# shellcheck shell=bash
# Sourced by the scripts beside it: installs the Debian packages that they need and that are missing.

# What builds and runs the feature `verbs`.
# shellcheck disable=SC2034 # The scripts that source this file use it.
readonly verbs_packages=(
    build-essential clang cmake ibverbs-providers libclang-dev libibverbs-dev libnl-3-dev
    libnl-route-3-dev pkg-config python3
)

# What `pinwire soft-roce` boots guests with. Any busybox will do, and Debian's two conflict.
guest_packages=(iproute2 kmod qemu-system-x86 xz-utils)
command -v busybox >/dev/null || guest_packages+=(busybox-static)

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

is_debian() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

is_installed() {
    dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif ! command -v sudo >/dev/null; then
        say "that takes root, and there is no sudo"
        return 1
    elif [[ -t 0 ]]; then
        sudo "$@"
    else
        sudo --non-interactive "$@"
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@" >&2
}

# Installs those of the packages named that are missing, and never removes one.
install_packages() {
    local package missing=() options=(--yes --no-install-recommends --no-remove)
    if ! is_debian; then
        say "cannot install packages, as this is not Debian"
        return 1
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    say "installing ${missing[*]}"
    as_root true || return 1
    # One unreachable source fails the update, though the others may have all that is needed.
    apt_get update || say "could not update apt's lists; trying with those that it has"
    if [[ " ${missing[*]} " == *" qemu-system-x86 "* ]] && qemu_utils_conflicts; then
        package=qemu-utils=$(LC_ALL=C apt-cache policy qemu-system-x86 | sed -n 's/ *Candidate: //p')
        say "the installed qemu-utils conflicts with qemu-system-x86; changing it to $package"
        missing+=("$package")
        options+=(--allow-downgrades)
    fi
    apt_get install "${options[@]}" "${missing[@]}"
}

# A qemu-utils from backports breaks the stable emulator, and apt's answer is to remove it.
qemu_utils_conflicts() {
    local plan
    plan=$(apt-get --simulate install --no-install-recommends qemu-system-x86 2>/dev/null)
    grep -q '^Remv qemu-utils ' <<<"$plan"
}

# `pinwire soft-roce` finds its kernel in apt's lists, which container images leave out.
update_lists_for_kernel() {
    if ! apt-cache show linux-image-amd64 >/dev/null 2>&1; then
        say "updating apt's lists, to find a kernel for the guests"
        apt_get update
    fi
}

require_rust() {
    if ! command -v cargo >/dev/null && [[ -x ${CARGO_HOME:-$HOME/.cargo}/bin/cargo ]]; then
        PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    fi
    if ! command -v cargo >/dev/null; then
        say "needs Rust $(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) or later: see https://rustup.rs"
        return 1
    fi
    command -v cc >/dev/null || install_packages build-essential
}

target_directory() {
    cargo metadata --format-version 1 --no-deps | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}
