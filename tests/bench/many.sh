#!/bin/bash
# Finding, watching and attaching to 200 VMs of 4 vCPUs, beside virsh, Debian's libvirt exporter and
# perf. The VMs are emulated and BPF is off, so there are no exits, blame or guests to read.
set -euo pipefail

[[ ${LIBVIRTD_PID-} ]] || exec "$(dirname "$0")/many-vms" --vms "${VMS:-200}" bash "$0" "$@"
export KVMPROF_NO_BPF=1
# shellcheck source=tests/bench/cpu-time.bash
. "$(dirname "$0")/cpu-time.bash"
cd "$(mktemp -d -p /run)"
rounds=5

# row LABEL RUNS COMMAND: the median time of whole runs, and their mean CPU time.
row() {
    hyperfine -Ni --runs "$2" --export-json times.json "$3" >/dev/null 2>&1
    jq -r '.results[0] | "\(.median * 1000) \((.user + .system) * 1000)"' times.json |
        xargs printf '%-42s %8.1f ms %8.1f ms of CPU\n' "$1"
}

# cpu_row LABEL TIMES MICROSECONDS PID
cpu_row() {
    awk -v label="$1" -v ms="$(($3 / $2))e-3" '/^VmRSS/ {
        printf "%-54s %8.1f ms of CPU, %.0f MiB\n", label, ms, $2 / 1024 }' "/proc/$4/status"
}

terminal() {
    tmux -u -f /dev/null -S top.socket "$@"
}

# top_rows KIND-OF-VM [OPTION]...: on a screen of 200x60.
top_rows() {
    local start_us top before_us
    terminal new-session -d -x 200 -y 60 sleep infinity
    start_us=${EPOCHREALTIME/./}
    top=$(terminal new-window -PF '#{pane_pid}' env LC_ALL=C.UTF-8 "$KVMPROF" top "${@:2}")
    until [[ $(terminal capture-pane -p) == *many[0-9]* ]]; do kill -0 "$top" && sleep 0.02; done
    printf '%-42s %8.1f ms\n' "kvmprof top, first screen, $1" "$((${EPOCHREALTIME/./} - start_us))e-3"
    sleep 1.5
    before_us=$(cpu_us "$top")
    sleep $rounds
    cpu_row "kvmprof top, each refresh, $1" $rounds $(($(cpu_us "$top") - before_us)) "$top"
    terminal kill-server
    rm -f top.socket
}

# scrape_row LABEL PORT PID...: each scrape waits until the values of the last are old.
scrape_row() {
    local get=(curl -sf --noproxy '*' -o /dev/null "http://127.0.0.1:$2/metrics") before_us i
    "${get[@]}" --retry 20 --retry-delay 1 --retry-connrefused
    before_us=$(cpu_us "${@:3}")
    for ((i = 0; i < rounds; i++)); do sleep 1.1 && "${get[@]}"; done
    cpu_row "$1" $rounds $(($(cpu_us "${@:3}") - before_us)) "$3"
    kill "$3"
    wait "$3" || true
}

monitor_row() {
    "$KVMPROF" monitor --listen 19773 --interval 1h "${@:2}" 2>/dev/null &
    scrape_row "kvmprof monitor, each scrape, $1" 19773 $!
}

watch() {
    top_rows halted
    monitor_row halted
}

peers() {
    row 'virsh domstats' 3 'virsh domstats'
    prometheus-libvirt-exporter --web.listen-address 127.0.0.1:19177 2>/dev/null &
    scrape_row 'libvirt exporter and libvirtd, each scrape' 19177 $! "$LIBVIRTD_PID"
}

attach() {
    local vcpus pids record='perf kvm --host --guest record --no-bpf-event -e cpu-clock -F 499 -o perf.data'
    pids=$("$KVMPROF" list --format json | jq -r '[.vms[].pid] | join(",")')
    vcpus=$("$KVMPROF" list --format json | jq -r '[.vms[].vcpus[].tid] | join(",")')
    row 'perf kvm record of the vCPUs alone' 5 "$record -t $vcpus -- true"
    row 'perf kvm record of all threads' 5 "$record -p $pids -- true"
    row 'kvmprof record of all threads' 5 "$KVMPROF record --host-only -e cpu-clock -o /dev/null -- true"
}

others() {
    row 'kvmprof list' 3 "$KVMPROF list"
    row 'kvmprof why, for 1 s' 1 "$KVMPROF why --duration 1"
    row 'kvmprof doctor' 1 "$KVMPROF doctor"
}

# Processes with four spinning threads stand in for VMs, at a priority that lets kvmprof run.
busy() {
    local i id tasks pids=() connect=(--connect "qemu:///embed?root=$PWD")
    mkdir -p run/qemu
    for ((i = 1; i <= ${VMS:-200}; i++)); do
        perf bench futex hash --threads 4 --runtime 300 >/dev/null &
        pids+=($!)
        until tasks=("/proc/$!"/task/*) && ((${#tasks[@]} == 5)); do sleep 0.005; done
        kill -STOP $!
        chrt --all-tasks --idle --pid 0 $!
        {
            echo "<domstatus state='running' pid='$!'><vcpus>"
            id=0
            for task in "${tasks[@]##*/}"; do [[ $task == "$!" ]] || echo "<vcpu id='$((id++))' pid='$task'/>"; done
            echo "</vcpus><domain type='qemu' id='$i'><name>many$i</name></domain></domstatus>"
        } >"run/qemu/$i.xml"
    done
    kill -CONT "${pids[@]}"
    top_rows busy "${connect[@]}"
    monitor_row busy "${connect[@]}"
    disown -a
    kill -KILL "${pids[@]}"
}

(($#)) || set -- watch peers attach others busy
for part; do "$part"; done
