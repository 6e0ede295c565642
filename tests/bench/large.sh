#!/bin/bash
# monitor and record on a simulated host of 512 CPUs, 1,000 VMs and 20,000 threads, with churn.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
[[ ${LARGE_HOST-} ]] || exec "$here/large-host" bash "$0" "$@"
export KVMPROF_NO_BPF=1
# shellcheck source=tests/bench/cpu-time.bash
. "$here/cpu-time.bash"
cd "$(mktemp -d -p /run)"
connect=(--connect "$LARGE_HOST")

# The monitor keeps its default interval of 10 s, and Prometheus its usual one of 15 s.
monitor() {
    local get=(curl -sf --noproxy '*' -o metrics http://127.0.0.1:19773/metrics) before_us
    "$KVMPROF" monitor --listen 19773 "${connect[@]}" 2>/dev/null &
    "${get[@]}" --retry 30 --retry-delay 1 --retry-connrefused
    sleep 2 && "${get[@]}"
    before_us=$(cpu_us $!)
    for _ in 1 2 3 4; do sleep 15 && "${get[@]}"; done
    awk -v us=$(($(cpu_us $!) - before_us)) -v vms="$(grep -c ^kvmprof_vm_info metrics)" '
        /^VmHWM/ { printf "monitor, %d VMs: %.2f%% of one CPU, %.0f MiB\n", vms, us / 60e4, $2 / 1024 }
    ' /proc/$!/status
    kill $!
    wait $!
}

# The busy VM should have a sample for each 499th of a second that it runs during the command.
record() {
    local pid
    pid=$(grep -om1 "pid='[0-9]*" /run/run/qemu/many0.xml | head -n 1 | tr -dc 0-9)
    # shellcheck disable=SC2016 # The inner shell expands it.
    /usr/bin/time -f '%U s user, %S s system, %M KiB' \
        "$KVMPROF" record -g --host-only -e cpu-clock "${connect[@]}" -o data -- \
        sh -c 'cat /proc/$0/task/*/schedstat >before; sleep 5; cat /proc/$0/task/*/schedstat >after' \
        "$pid" 2>&1 | tail -n 2
    "$KVMPROF" report -i data -d many0 --format json 2>/dev/null |
        jq -j '"record -g: \(.lost_samples) lost; the busy VM has \(.vms[0].total_samples) samples"'
    awk '{ ns += FILENAME == "after" ? $1 : -$1 } END { printf ", and ran for %.0f\n", ns * 499e-9 }' before after
}

(($#)) || set -- monitor record
for part; do "$part"; done
