#!/bin/bash
# What profiling costs a guest at the default rate, and how its stacks compare with the guest's own perf.
# It boots the lab, so the times are an emulator's. "stacks.sh inside [PART]" is what runs there.
set -euo pipefail

ROUNDS=${ROUNDS:-5}
READER='dd if=/dev/urandom of=/dev/null bs=64k'

# Prints the milliseconds that the guest takes for a fixed amount of work in its kernel.
work() {
    local start=$EPOCHREALTIME
    guest sh vm3 "$READER count=1000 2>/dev/null"
    echo $(((${EPOCHREALTIME/./} - ${start/./}) / 1000))
}

# work_under LABEL [RECORD-OPTION]...
work_under() {
    kvmprof record -d vm3 -o "$RANDOM.data" "${@:2}" -- \
        bash -c "$(declare -p READER) && $(declare -f work) && work" >>"$1.ms" 2>/dev/null
}

work_under_perf() {
    perf kvm --host --guest record -q -e cpu-clock -F 499 -p "$(guest pid vm3)" -o perf.data -- \
        bash -c "$(declare -p READER) && $(declare -f work) && work" >>perf.ms 2>/dev/null
}

median() {
    sort -n "$1.ms" | sed -n "$(((ROUNDS + 1) / 2))p"
}

slowdown() {
    for _ in $(seq "$ROUNDS"); do
        work >>alone.ms
        work_under_perf
        work_under flat
        work_under stacks -g
        work_under tasks -g --guest-tasks
        KVMPROF_HIDE_SP=1 work_under hidden -g
    done
    echo "the guest's time for the same work, median of $ROUNDS:"
    while IFS=: read -r name label; do
        printf '  %-36s %6d ms %+6.1f%%\n' "$label" "$(median "$name")" \
            "$(jq -n "100 * ($(median "$name") / $(median alone) - 1)")"
    done <<'END'
alone:not profiled
perf:perf kvm record, at the same rate
flat:record
stacks:record -g
tasks:record -g --guest-tasks
hidden:record -g, as on an Intel host
END
}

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
    exec "$(dirname "$0")/../lab/run" --guest vm3=idle -- bash /src/tests/bench/stacks.sh inside
fi
cd "$(mktemp -d)"
if (($# > 1)); then
    "${@:2}"
else
    slowdown
    agreement 6.1
    agreement 6.12
fi
