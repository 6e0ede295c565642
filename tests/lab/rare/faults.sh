# shellcheck shell=bash
# hosts: amd64-6.1
# Faults that take long to stage, for every command that attaches to VMs.

teardown() {
    echo 1 >/sys/devices/system/cpu/cpu1/online
    tmux -S tmux.socket kill-server 2>/dev/null || true
}

report() {
    kvmprof report --format json -i "$1" >report.json
}

has_samples() {
    report "$1" 2>/dev/null && jq -e 'any(.vms[]; .total_samples > 20)' report.json >/dev/null
}

traces() {
    bpftool prog show | grep -c '^[0-9]' || true
    bpftool map show | grep -c '^[0-9]' || true
    find /proc/[0-9]*/{exe,fd} -maxdepth 1 \( -lname '*/kvmprof' -o -lname '*perf_event*' \) 2>/dev/null | wc -l
}

traces_are() {
    [[ $(traces) == "$1" ]]
}

test_two_at_once_and_a_ring_that_overflows() {
    guest load vm3 user
    kvmprof record -d vm3 --no-guest-memory -F 4000 -o stopped.data 2>log &
    local stopped=$!
    wait_for 40 has_samples stopped.data
    kill -STOP $stopped
    kvmprof record -d vm3 --no-guest-memory -o other.data --duration 6
    kill -CONT $stopped
    sleep 1
    kill -TERM $stopped
    wait $stopped
    grep -E '[0-9]+ lost' log
    report stopped.data
    check report.json '.lost_samples > 0 and .vms[0].total_samples > 1000'
    report other.data
    check report.json '.lost_samples == 0 and .vms[0].total_samples > 500'
}

test_nothing_is_left_behind_however_it_ends() {
    local before
    before=$(traces || true)
    guest load vm3 kernel
    kvmprof record -d vm3 -g -o killed.data -- sleep 4242 &
    wait_for 60 has_samples killed.data
    if traces_are "$before"; then fail "it has loaded nothing"; fi
    kill -KILL $!
    wait_for 20 traces_are "$before"
    if grep -qa $'^sleep.4242' /proc/[0-9]*/cmdline 2>/dev/null; then fail "its command still runs"; fi

    tmux -S tmux.socket new-session -d -x 160 'kvmprof top --no-guest-memory'
    wait_for 30 shows 'vm3 +running'
    tmux -S tmux.socket send-keys Enter
    wait_for 30 shows 'samples of'
    tmux -S tmux.socket kill-server
    wait_for 20 traces_are "$before"

    { timeout 60 kvmprof record -d vm3 --no-guest-memory -o - || echo $? >status; } | head -c 100 >/dev/null
    [[ $(<status) != 124 ]]
    wait_for 20 traces_are "$before"
}

shows() {
    tmux -S tmux.socket capture-pane -p | grep -E "$1" >/dev/null
}

test_vms_that_end_while_they_are_attached() {
    ln -sf "$(command -v vmm)" qemu
    (
        while [[ ! -e enough ]]; do
            timeout -s KILL "0.$((RANDOM % 8 + 2))" ./qemu --names vcpu || true
        done
    ) >/dev/null 2>&1 &
    kvmprof stat -e cs,task-clock --interval 100ms --duration 3 --format json >stat.json
    KVMPROF_NO_BPF=1 kvmprof record --no-guest-memory --duration 3 -o brief.data
    kvmprof top --interval 100ms --duration 3 --format json >top.json
    touch enough
    wait $!
    if grep not_supported stat.json; then fail "an event was given up"; fi
    report brief.data
    jq -s . top.json >frames.json
    check frames.json '[.[].vms[].pid] | unique | length > 4'
}

latest() {
    tail -n 1 top.json | jq -e "$1" >/dev/null
}

test_top_follows_vcpus_and_host_cpus_that_come_and_go() {
    guest load vm3 user
    kvmprof top --interval 300ms --format json >top.json &
    wait_for 30 test -s top.json
    for n_vcpus in 3 2 3 2; do
        virsh setvcpus vm1 $n_vcpus
        wait_for 20 latest "any(.vms[]; .name == \"vm1\" and .n_vcpus == $n_vcpus)"
    done
    echo 0 >/sys/devices/system/cpu/cpu1/online
    sleep 1
    wait_for 20 latest 'any(.vms[]; .name == "vm3" and .cpu > 0.3 and .cpu < 1.2)'
    kill $!
    wait $!
}

test_a_low_hard_limit_on_files() {
    ulimit -n 64
    refused 1 'ulimit -Hn' kvmprof stat -e cs,faults,migrations,task-clock,cpu-clock,minor-faults --duration 1
    kvmprof monitor -e cs,faults,migrations,task-clock,cpu-clock,minor-faults,major-faults --textfile low.prom -n 1
    [[ $(grep -c '^kvmprof_vcpu_seconds_total.*part="idle"' low.prom) == 3 ]]
}
