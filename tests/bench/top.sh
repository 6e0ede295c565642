#!/bin/bash
# top on a screen of 200x60 with 200 VMs of 4 vCPUs, beside virsh domstats.
# The VMs are emulated and BPF is off, so there are no exits or blame to read.
set -euo pipefail

[[ ${LIBVIRTD_PID-} ]] || exec "$(dirname "$0")/many-vms" --vms "${VMS:-200}" bash "$0"
refreshes=10

terminal() {
    tmux -u -f /dev/null -S /run/top.socket "$@"
}

cpu_ns() {
    cat "/proc/$1"/task/*/schedstat | awk '{ ns += $1 } END { printf "%.0f\n", ns }'
}

terminal new-session -d -x 200 -y 60 sleep infinity
start_us=${EPOCHREALTIME/./}
top=$(terminal new-window -PF '#{pane_pid}' env LC_ALL=C.UTF-8 KVMPROF_NO_BPF=1 "$KVMPROF" top)
for _ in {1..1000}; do
    [[ $(terminal capture-pane -p) != *many[0-9]* ]] || break
    sleep 0.01
done
echo "first screen       $(((${EPOCHREALTIME/./} - start_us) / 1000)) ms"

sleep 1.5
before_ns=$(cpu_ns "$top")
sleep $refreshes
jq -nr "\"one refresh        \(($(cpu_ns "$top") - $before_ns) / $refreshes / 1e4 | round / 100) ms of CPU\""
grep VmRSS "/proc/$top/status"
terminal kill-server

TIMEFORMAT='virsh domstats     %R s'
time virsh domstats >/dev/null
