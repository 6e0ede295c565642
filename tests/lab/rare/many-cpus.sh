# shellcheck shell=bash disable=SC2016 # jq expands these variables.
# hosts: amd64-6.1+32cpus
# The BPF tables and the rings, on a host with 32 CPUs that has room for 512.

most() {
    (borrow guest-stacks most "$@")
}

# start_vmms COUNT CPUS ARGUMENT...: sets `vmms` to their pids.
start_vmms() {
    local i
    ln -sf "$(command -v vmm)" qemu
    : >ready
    vmms=()
    for ((i = 0; i < $1; i++)); do
        taskset -c "$2" ./qemu --names vcpu "${@:3}" >>ready &
        vmms+=($!)
    done
    wait_for 100 has_lines ready "$1"
}

has_lines() {
    (($(wc -l <"$1") >= $2))
}

# With this many threads, each CPU has an event and a ring, and the BPF program sees all tasks.
test_stacks_from_the_rings_of_cpus() {
    [[ $(</sys/devices/system/cpu/possible) == 0-511 ]]
    start_vmms 100 0-31
    guest pin vm2 30
    guest pin vm3 31
    guest load vm2 kernel
    guest load vm3 user
    kvmprof record -g --guest-tasks -F 49 -- sh -c 'ls -l /proc/$PPID/fd | grep -c perf_event >events; sleep 8'
    # One more event holds the program that times exits.
    (($(<events) == 33)) || fail "$(<events) events"
    # The guests' kernels are found first.
    kvmprof report --time 4, --format folded >all.folded
    most all.folded 90 '^vm2;.*chacha_permute ' '^vm2;load-kernel;.*main;.*entry_SYSCALL_64.*;vfs_read;'
    most all.folded 90 '^vm3;.*step_user ' '^vm3;load-user;.*main;'
    ! grep -E '^vm2;.*step_user|^vm3;.*chacha_permute' all.folded || fail 'a sample went to another VM'
    kvmprof report --format json >report.json
    jq -c '{lost_samples, notes, samples: [.vms[].total_samples] | add}' report.json
    check report.json '(.vms | length) == 103 and all(.notes[]; test("lack their") | not)'
    # The kernel discards a sample that falls inside another BPF program. A full ring loses far more.
    check report.json '.lost_samples < ([.vms[].total_samples] | add) / 50'
}

# The 110 VMs on one CPU make 11,990 pairs, which is more than a small host's table holds. Each wait
# also spans more switches than a CPU's log holds.
test_every_wait_has_its_culprit() {
    start_vmms 110 31 --spins 1000000 --cpuids 1000000
    guest pin vm2 30
    guest load vm2 user
    kill -USR1 "${vmms[@]}"
    # The main threads take the signal, and their waits would double the pairs.
    sleep 3
    kvmprof monitor --interval 1h 2>log &
    wait_for 60 grep -q Serving log
    sleep 15
    borrow monitor scrape metrics.json
    jq -c 'def sum(f): map(select(f).value) | add;
        {waiting: sum(.name == "kvmprof_vcpu_seconds_total" and .part == "waiting"),
         blamed: sum(.name == "kvmprof_waited_for_seconds_total"),
         unblamed: sum(.name == "kvmprof_unblamed_seconds_total"), vm2: (sum(.culprit == "vm2") // 0),
         largest: (map(select(.name == "kvmprof_waited_for_seconds_total" and .kind == "vm").value) | max)}' \
        metrics.json | tee sums.json
    check sums.json '.waiting > 1000 and (.blamed / .waiting - 1 | fabs) < 0.02 and .unblamed == 0 and .vm2 < 1'
    check sums.json '.largest < 0.06 * .waiting / 110'
}
