#!/bin/bash
# Finding, refreshing and attaching to 200 VMs of 4 vCPUs, beside virsh and perf. The VMs are
# emulated and BPF is off, so there is no blame and no guest to sample.
set -euo pipefail

[[ ${LIBVIRTD_PID-} ]] || exec "$(dirname "$0")/many-vms" bash "$0"
export KVMPROF_NO_BPF=1
cd "$(mktemp -d -p /run)"

# row LABEL COMMAND: the median time of whole runs, and their mean CPU time.
row() {
    hyperfine -N --warmup 1 --runs 5 --export-json times.json "$2" >/dev/null 2>&1
    jq -r '.results[0] | "\(.median * 1000) \((.user + .system) * 1000)"' times.json |
        xargs printf '%-44s %8.1f ms, %8.1f ms of CPU\n' "$1"
}

cpu_ms() {
    /usr/bin/time -f '%U %S' -o cpu "$@" >/dev/null 2>&1
    awk '{ print 1000 * ($1 + $2) }' cpu
}

row 'virsh domstats' 'virsh domstats'
row 'kvmprof list' "$KVMPROF list"
row 'kvmprof top, to its first frame' "$KVMPROF top -n 1 --interval 100ms"
printf '%-44s %21.1f ms of CPU\n' 'kvmprof top, each further refresh' \
    "$(jq -n "($(cpu_ms "$KVMPROF" top -n 31) - $(cpu_ms "$KVMPROF" top -n 1)) / 30")"

vcpus=$("$KVMPROF" list --format json | jq -r '[.vms[].vcpus[].tid] | join(",")')
row 'perf kvm record, attach and detach' "perf kvm --host --guest record -e cpu-clock -F 499 -t $vcpus -o perf.data -- true"
row 'kvmprof record, attach and detach' "$KVMPROF record --host-only -e cpu-clock -o /dev/null -- true"
/usr/bin/time -f 'kvmprof record, for 10 s: %U s user, %S s system, %M KiB' \
    "$KVMPROF" record --host-only -e cpu-clock --duration 10 -o kvmprof.data 2>&1 | tail -n 2
