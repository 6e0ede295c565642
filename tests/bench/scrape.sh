#!/bin/bash
# A scrape of 200 VMs of 4 vCPUs, beside virsh domstats and Debian's libvirt exporter.
# The VMs are emulated and BPF is off, so there are no exits, blame or counters to read.
set -euo pipefail

[[ ${LIBVIRTD_PID-} ]] || exec "$(dirname "$0")/many-vms" bash "$0"
scrapes=10

# The CPU time of these processes, with threads that have ended.
cpu_ms() {
    local pid
    for pid; do cat "/proc/$pid/stat"; done | awk '{ ms += 10 * ($14 + $15) } END { print ms }'
}

# scrape NAME PORT PID...: each scrape waits until the values of the last are old.
scrape() {
    local url=http://127.0.0.1:$2/metrics before i
    curl -sf --noproxy '*' --retry 20 --retry-delay 1 --retry-connrefused -o /dev/null "$url"
    before=$(cpu_ms "${@:3}")
    for ((i = 0; i < scrapes; i++)); do
        sleep 1.1
        curl -sf --noproxy '*' -o /dev/null -w '%{time_total} %{size_download}\n' "$url"
    done >/run/times
    sort -n /run/times | awk -v name="$1" -v n=$scrapes -v ms=$(($(cpu_ms "${@:3}") - before)) \
        'NR == n / 2 { printf "%-18s %7.1f ms of CPU, %7.1f ms, %d KiB\n", name, ms / n, 1000 * $1, $2 / 1024 }'
}

KVMPROF_NO_BPF=1 "$KVMPROF" monitor --listen 19773 --interval 1h 2>/dev/null &
scrape "kvmprof monitor" 19773 $! "$LIBVIRTD_PID"
grep VmRSS "/proc/$!/status"
kill $!

if command -v prometheus-libvirt-exporter >/dev/null; then
    prometheus-libvirt-exporter --web.listen-address 127.0.0.1:19177 2>/dev/null &
    scrape "libvirt exporter" 19177 $! "$LIBVIRTD_PID"
    kill $!
fi
TIMEFORMAT='virsh domstats     %R s'
time virsh domstats >/dev/null
