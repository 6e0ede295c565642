#!/bin/bash
# Plants a noisy neighbour in seeded random placements in the lab, and counts how often `why` names
# it and how often it names a bystander. Settings: TRIALS (40), SEED (1), DURATION (5).
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    exec "$(dirname "$0")/../lab/run" --build "$(dirname "$KVMPROF")" --timeout 1800 \
        --guest vm1=idle --guest vm2=idle --guest vm3=idle -- \
        bash /src/tests/bench/blame.sh --inside "${TRIALS:-40}" "${SEED:-1}" "${DURATION:-5}"
fi

trials=$2 RANDOM=$3 duration=$4
vms=(vm1 vm2 vm3)
named=0 wronged=0

# pick VARIABLE CHOICE...: not in a subshell, which would reseed RANDOM.
pick() {
    local choices=("${@:2}")
    printf -v "$1" %s "${choices[RANDOM % ${#choices[@]}]}"
}

plan() {
    local first=$((RANDOM % 3)) step=$((1 + RANDOM % 2))
    victim=${vms[first]} rival=${vms[(first + step) % 3]} bystander=${vms[(first + 2 * step) % 3]}
    cpu=$((RANDOM % 2))
    pick victim_load user kernel exits
    pick rival_load user kernel exits
    pick weight 50 100 100 200 400
    pick culprit "$rival" "$rival" "$rival" sha256sum
    # The bystander is idle beside the victim, or does anything on the other CPU.
    pick bystander_load idle idle user kernel exits naps
    bystander_cpu=$((1 - cpu))
    [[ $bystander_load != idle ]] || bystander_cpu=$cpu
    [[ $culprit == "$rival" ]] || rival_load=idle
}

plant() {
    virsh -q "vcpupin $victim 0 $cpu; vcpupin $rival 0 $cpu; vcpupin $bystander 0 $bystander_cpu;
        schedinfo $victim cpu_shares=100; schedinfo $bystander cpu_shares=100;
        schedinfo $rival cpu_shares=$weight" >/dev/null
    guest load "$victim" "$victim_load" 0
    guest load "$rival" "$rival_load" 0
    guest load "$bystander" "$bystander_load" 0
    if [[ $culprit == sha256sum ]]; then taskset -c "$cpu" sha256sum /dev/zero & fi
}

declare victim_load rival_load weight culprit bystander_load
for ((trial = 1; trial <= trials; trial++)); do
    plan
    plant
    asked=$victim
    # A rival with the smaller weight gets a third of the CPU, so it is the one that suffers.
    if [[ $culprit == "$rival" ]] && ((weight < 100)); then asked=$rival culprit=$victim; fi
    found=$(kvmprof why "$asked" --duration "$duration" --no-guest-memory --format json |
        jq -r '"\(.culprit.name) \(.verdict)"')
    [[ $culprit != sha256sum ]] || kill $!
    case ${found% *} in
    "$culprit") named=$((named + 1)) ;;
    null) ;;
    *) wronged=$((wronged + 1)) ;;
    esac
    echo "$trial: $victim ($victim_load) on CPU $cpu, $rival ($rival_load, weight $weight)," \
        "$bystander ($bystander_load) on CPU $bystander_cpu: $asked by $culprit, found $found"
done
echo "named the culprit in $named of $trials, and blamed a bystander in $wronged"
((named * 100 > trials * 95 && wronged == 0))
