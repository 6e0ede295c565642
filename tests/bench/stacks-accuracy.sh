#!/bin/bash
# How guest stacks compare with those of the guest's own perf. It boots the lab.
set -euo pipefail

READER='dd if=/dev/urandom of=/dev/null bs=64k'

# Reads folded stacks, and prints the share of the reader's samples at or below each function.
totals() {
    awk '!/get_random_bytes_user/ { next }
        { all += $NF }
        /chacha_block_generic/ { block += $NF }
        /chacha_permute/ { permute += $NF }
        /_copy_to_iter/ { copy += $NF }
        END { printf "%8d %20.1f%% %14.1f%% %13.1f%%\n", all, 100 * block / all,
                     100 * permute / all, 100 * copy / all }'
}

agreement() {
    local release=$1
    guest start tools --kernel="$release" --tools --memory=384
    guest sh tools "$READER >/dev/null 2>&1 &"
    kvmprof record -d tools -g --guest-only --duration 5 -o "$release.data" 2>/dev/null
    printf 'Linux %-12s %8s %21s %15s %14s\n' "$release" samples chacha_block_generic \
        chacha_permute _copy_to_iter
    printf '  %-17s' kvmprof
    kvmprof report -i "$release.data" --format folded | totals
    printf '  %-17s' "the guest's perf"
    guest sh tools "chroot /mnt sh -c 'perf record -q -a -g -e cpu-clock -F 251 -o - sleep 6 |
        perf script -i - -F ip,sym' 2>/dev/null" |
        awk -v RS= '{ gsub(/[ \t\n]+/, ";"); print $0, 1 }' | totals
    guest stop tools
}

if [[ ${1-} != inside ]]; then
    exec "$(dirname "$0")/../lab/run" -- bash /src/tests/bench/stacks-accuracy.sh inside
fi
cd "$(mktemp -d)"
agreement 6.1
agreement 6.12
