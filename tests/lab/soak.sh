#!/bin/bash
# Inside the lab: soak.sh ROUNDS BATCH starts and stops BATCH VMs a round under kvmprof monitor, and
# fails unless its files, BPF map entries and memory end where they began.
set -euo pipefail

rounds=$1 batch=$2
scratch=$(mktemp -d)
page=$scratch/page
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

# round NUMBER: one libvirt domain, whose firmware halts at once, and stand-ins for the rest.
round() {
    local pids=() i
    for ((i = 1; i < batch; i++)); do
        "$scratch/qemu-system-soak" -name "soak-$1-$i" --names vcpu >/dev/null &
        pids+=($!)
    done
    echo "<domain type='kvm'><name>soak-$1</name><memory>8192</memory>
        <os><type>hvm</type><loader>$scratch/rom</loader></os>
        <devices><controller type='usb' model='none'/><memballoon model='none'/></devices>
        </domain>" >"$scratch/domain.xml"
    virsh -q create "$scratch/domain.xml"
    await "$batch"
    kill "${pids[@]}" "$(<"/run/libvirt/qemu/soak-$1.pid")"
    wait "${pids[@]}" || true
    await 0
}

# Sets $files, $entries, $room and $memory_kib. Other maps are arrays, or are emptied at each refresh.
measure() {
    local open=("/proc/$monitor/fd/"*)
    files=${#open[@]}
    entries=$(bpftool -j map dump name watched | jq length)
    room=$(bpftool -j map show | jq '[.[].max_entries] | add')
    memory_kib=$(awk '/^RssAnon/ { print $2 }' "/proc/$monitor/status")
    echo "$1: $files files, $entries BPF map entries with room for $room, $memory_kib KiB"
}

chmod 755 "$scratch"
head -c 65536 /dev/zero | tr '\0' '\364' >"$scratch/rom"
cp "$(command -v vmm)" "$scratch/qemu-system-soak"
await 0
measure "at the start"
first_files=$files first_entries=$entries
for ((number = 1; number <= rounds; number++)); do
    round "$number"
    measure "after $((number * batch)) VMs, in $SECONDS s"
    ((number > 1)) || warm_room=$room warm_kib=$memory_kib
done

# A look may catch a file that is open for a moment.
for _ in {1..10}; do
    ((files > first_files || entries > first_entries || room > warm_room ||
        memory_kib > warm_kib + 512)) || exit 0
    sleep 0.5
    measure again
done
exit 1
