#!/bin/bash
# Measures what tracing adds to each exit, beside perf kvm stat record. It boots the lab, where a
# small VMM times bursts of exits that KVM handles by itself.
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec "$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" -- \
        bash /src/tests/bench/exits.sh --inside
fi

rounds=${ROUNDS:-5} n_exits=10000
cd "$(mktemp -d)"
coproc taskset -c 1 vmm --cpuids "$n_exits"
vmm=$COPROC_PID
trap 'kill "$vmm"' EXIT
read -r _ <&"${COPROC[0]}"

# time_exits LABEL: appends the nanoseconds of CPU time for each exit of three bursts.
time_exits() {
    local ns
    for _ in 1 2 3; do
        kill -USR1 "$vmm"
        read -r _ ns <&"${COPROC[0]}"
        echo $((ns / n_exits)) >>"$1.ns"
    done
}

is_tracing() {
    if [[ $1 == perf ]]; then (($(stat -c %s perf.data 2>/dev/null || echo 0) > 100000)); else [[ -s out ]]; fi
}

# beside LABEL COMMAND...
beside() {
    rm -f out perf.data
    taskset -c 0 "${@:2}" >out 2>errors &
    until is_tracing "$1"; do
        kill -0 $! || { cat errors && exit 1; }
        time_exits warm-up
    done
    time_exits "$1"
    kill -TERM $!
    wait $! || :
}

median() {
    sort -n "$1.ns" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

for ((round = 0; round < rounds; round++)); do
    time_exits nothing
    beside exits kvmprof exits --pid "$vmm" --interval 1
    beside functions kvmprof exits --pid "$vmm" --interval 1 --by function --no-guest-memory
    beside perf perf kvm -o perf.data stat record -p "$vmm"
done

base=$(median nothing)
printf '%-32s %8d ns for each exit\n' 'not traced' "$base"
for row in 'perf:perf kvm stat record' 'exits:kvmprof exits' 'functions:kvmprof exits --by function'; do
    added=$(($(median "${row%%:*}") - base))
    printf '%-32s %+8d ns, %d%% of what perf adds\n' "${row#*:}" "$added" \
        $((100 * added / ($(median perf) - base)))
done
