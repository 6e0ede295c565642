# shellcheck shell=bash
# hosts: amd64-5.10 amd64-trixie amd64-sid
# Each BPF program and each command that loads one, on the oldest and the newest host kernels.

# Without it, which is before Linux 5.11, there are no guest stacks or tasks.
kvm_has_btf() {
    [[ $(uname -r) != 5.10.* ]]
}

test_doctor() {
    local limited='["pmu"]'
    kvm_has_btf || limited='["pmu", "bpf_stacks"]'
    kvmprof doctor -d vm3 --format json >doctor.json
    check doctor.json "[.checks[] | select(.status != \"ok\") | .check] == $limited"
}

test_threads() { borrow vms test_each_thread_belongs_to_one_vm; }
test_why_neighbours() { borrow why test_ranks_two_vms_by_their_shares; }
test_why_migrations() { borrow why test_follows_waits_that_move_between_cpus; }
test_why_wake_ups() { borrow why test_charges_waits_after_a_wake_up; }
test_why_starvation() { borrow why test_sees_a_wait_that_never_ends; }
test_why_quota() { borrow why test_blames_a_quota_on_nobody; }
test_exits_counts() { borrow exits test_counts_and_times_known_exits; }
test_exits_functions() { borrow exits test_names_the_guest_function_live_and_from_a_recording; }
test_monitor() { borrow monitor test_blames_a_neighbour_and_captures_the_victim; }

# Linux 5.10's own total is no reference: it has one more than kvm_exit for each timer write.
test_exits_halts_and_waits() {
    virsh -q 'vcpupin vm2 0 1; vcpupin vm3 0 1; schedinfo vm3 cpu_shares=2000' >/dev/null
    guest load vm2 naps
    guest load vm3 user
    kvmprof exits -d vm2 --by counter --slower-than 1h --no-guest-memory --duration 3 \
        --format json >exits.json
    # shellcheck disable=SC2016
    check exits.json '.vms[0] | (.counters[] | select(.name == "halt_exits").count) as $kvm
        | ([.exits[].waiting_s] | add) > 0.05
        and (.exits[] | select(.reason == "hlt") | .halted_s > 0 and (.count - $kvm | fabs) <= 3 + $kvm / 100)'
}

test_top() {
    guest pin vm2 1
    guest pin vm3 1
    guest load vm2 kernel
    guest load vm3 user
    kvmprof top -n 1 --interval 2s >overview
    grep -E '^vm2 .* vm3' overview || fail "$(<overview)"
    kvmprof top -d vm2 -n 1 --interval 2s --format json >top.json
    check top.json 'any(.vms[0].symbols[:3][]; .symbol == "chacha_permute")'
}

test_guest_stacks_and_tasks() {
    kvm_has_btf || skip "kvm has no BTF"
    borrow guest-stacks test_the_urandom_reader_has_its_chain
}

test_exits_in_stacks() {
    kvm_has_btf || skip "kvm has no BTF"
    borrow guest-stacks test_host_samples_hang_under_their_exit
}

test_memory_slots() {
    kvm_has_btf || skip "kvm has no BTF"
    borrow symbols test_memory_in_numa_nodes_is_mapped_from_kvms_slots
}

test_record_steps_down_to_a_flat_profile() {
    if kvm_has_btf; then skip "it need not"; fi
    guest load vm3 kernel
    kvmprof record -d vm3 -g --guest-tasks --duration 2 -o flat.data 2>log
    grep 'kvm module has no BTF' log
    kvmprof report -i flat.data --format json >flat.json
    check flat.json '.vms[0].symbols[0].symbol == "chacha_permute"'
}
