#!/bin/bash
# Inside the lab: soak.sh ROUNDS starts and stops six VMs a round under kvmprof monitor, and fails
# unless its files, BPF map entries, series and memory end where they began.
set -euo pipefail

rounds=$1
batch=6
page=$(mktemp)
kvmprof monitor --textfile "$page" --interval 250ms -e task-clock &
monitor=$!
trap 'kill $(jobs -p) 2>/dev/null' EXIT

# await COUNT: until that many of the short-lived VMs have time in the metrics.
await() {
    local deadline=$((SECONDS + 60))
    until [[ -s $page && $(grep -c '^kvmprof_vcpu_seconds_total{domain="soak.*"idle"' "$page") == "$1" ]]; do
        ((SECONDS < deadline)) || { echo "the metrics never showed $1 VMs" && exit 1; }
        sleep 0.2
    done
}

# round NAME COUNT. Their firmware halts at once.
round() {
    local pids=() i
    for ((i = 0; i < $2; i++)); do
        qemu-system-x86_64 -name "soak-$1-$i,debug-threads=on" -accel kvm -M microvm -m 8 \
            -nodefaults -display none -bios "$rom" 2>/dev/null &
        pids+=($!)
    done
    await "$2"
    kill "${pids[@]}"
    wait "${pids[@]}" || true
    await 0
}

# Sets $files, $entries and $memory_kib. Other maps are arrays, or are emptied at each refresh.
measure() {
    local open=("/proc/$monitor/fd/"*)
    files=${#open[@]}
    entries=$(bpftool -j map dump name watched | jq length)
    memory_kib=$(awk '/^RssAnon/ { print $2 }' "/proc/$monitor/status")
    echo "$1: $files files, $entries BPF map entries, $memory_kib KiB"
}

rom=$(mktemp)
head -c 65536 /dev/zero | tr '\0' '\364' >"$rom"
await 0
measure "at the start"
first_files=$files first_entries=$entries
for ((number = 1; number <= rounds; number++)); do
    round "$number" "$batch"
    ((number > 1)) || { measure "after $batch VMs" && warm_kib=$memory_kib; }
done

# A look may catch a file that is open for a moment.
for _ in {1..10}; do
    measure "after $((rounds * batch)) VMs"
    ((files > first_files || entries > first_entries || memory_kib > warm_kib + 512)) || exit 0
    sleep 0.5
done
exit 1
