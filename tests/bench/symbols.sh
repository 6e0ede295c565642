#!/bin/bash
# Times the search for a guest's symbols in emulated guests of several sizes. Needs root.
set -euo pipefail

lab=$(dirname "$0")/../lab
# shellcheck source=tests/lab/lib/common.sh
. "$lab/lib/common.sh"
# shellcheck source=tests/lab/lib/debian.sh
. "$lab/lib/debian.sh"
# shellcheck source=tests/lab/lib/kernels.sh
. "$lab/lib/kernels.sh"

vmlinuz=$(kernel amd64 6.1 guest)/vmlinuz
console=$(mktemp)
trap 'jobs -p | xargs -r kill; rm -f "$console"' EXIT

# measure SIZE BACKEND-OPTION
measure() {
    local pid before
    : >"$console"
    # The kernel boots, and then waits for a root disk that never comes.
    qemu-system-x86_64 -accel tcg -M q35,memory-backend=ram -m "$1" -nodefaults -display none \
        -object "memory-backend-ram,id=ram,size=$1,$2" -serial "file:$console" \
        -kernel "$vmlinuz" -append 'console=ttyS0 cryptomgr.notests root=/dev/vda rootwait' &
    pid=$!
    timeout 300 grep -q 'Waiting for root' <(tail -f --pid "$pid" "$console")
    sleep 3
    before=$(grep RssAnon "/proc/$pid/status")
    hyperfine -N --runs 10 --command-name "$1 guest, $2" "$KVMPROF symbols --pid $pid --dump"
    printf 'before: %s\nafter:  %s\n\n' "$before" "$(grep RssAnon "/proc/$pid/status")"
    kill "$pid"
    wait "$pid" || true
}

measure 256M reserve=off
measure 8G prealloc=on
measure 64G reserve=off
