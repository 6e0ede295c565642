# shellcheck shell=bash
# Messages and the cache, for the scripts that run outside the lab.

lab_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${KVMPROF_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kvmprof-lab}
PATH=$PATH:/usr/sbin:/sbin
shopt -s inherit_errexit

say() {
    echo "lab: $*" >&2
}

# 125 tells the lab's own failures from the command's.
die() {
    say "$@"
    exit 125
}

# cached NAME INPUTS BUILDER [ARG]...: prints the directory that BUILDER made for these inputs.
# The builder's own text is an input too.
cached() {
    local name=$1 inputs=$2 key entry
    shift 2
    key=$({ echo "$inputs" "$@"; declare -f "$1"; } | sha256sum)
    entry=$cache/images/$name-${key:0:12}
    if [[ ! -d $entry ]]; then
        mkdir -p "$cache/images"
        (
            flock 8
            [[ -d $entry ]] && exit
            say "building $name"
            rm -rf "$entry.new"
            mkdir "$entry.new"
            cd "$entry.new" || exit
            "$@" >&2
            mv "$entry.new" "$entry"
        ) 8>"$cache/images/.$name.lock"
    fi
    echo "$entry"
}

# compiler ARCH: the C compiler for a Debian architecture.
compiler() {
    case $1 in
    amd64) echo x86_64-linux-gnu-gcc ;;
    arm64) echo aarch64-linux-gnu-gcc ;;
    esac
}

: "$lab_dir"
