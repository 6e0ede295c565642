#!/bin/bash
# Times report with a real vmlinux, beside perf: $VMLINUX, or Debian's, which is a 280 MB download.
set -euo pipefail

lab=$(dirname "$0")/../lab
# shellcheck source=tests/lab/lib/common.sh
. "$lab/lib/common.sh"
# shellcheck source=tests/lab/lib/debian.sh
. "$lab/lib/debian.sh"

fetch_vmlinux() {
    with_dependencies bookworm amd64 linux-image-cloud-amd64-dbg | unpack bookworm amd64 all
    mv all/usr/lib/debug/boot/vmlinux-* vmlinux
    rm -r all
}

vmlinux=$(realpath "${VMLINUX:-$(cached vmlinux '' fetch_vmlinux)/vmlinux}")
# shellcheck source=tests/bench/timing.bash
. "$(dirname "$0")/timing.bash"
nm -n "$vmlinux" | sed -n '/ _text$/,/ _etext$/p' >map

# against SAMPLES SORT
against() {
    "$make_input" --map map --samples "$1" perf input
    row "$1 samples, by $2" "report -i input --guestvmlinux $vmlinux --sort $2" \
        "--guest --guestvmlinux=$vmlinux report --stdio -i input --sort $2"
}

against 10000 symbol
against 5000000 symbol
against 10000 srcline
