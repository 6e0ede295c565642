# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: intel-6.1
# The main commands under VMX, with cycles sampled by NMI. The host's PMU is a model whose answers
# are known: a busy CPU runs 200 million cycles a second, and one instruction in each.

jq_helpers='def near($want; $tolerance): (. - $want | fabs) <= $tolerance * $want;
    def sum(values): [values] | add // 0;'

# expect_both_sides_named RATE
expect_both_sides_named() {
    guest pin vm2 0
    guest pin vm3 1
    nmi-exits >/dev/null
    guest load vm2 kernel
    guest load vm3 exits
    kvmprof record -d vm2 -d vm3 -F "$1" --duration 1
    guest load vm2 idle
    guest load vm3 idle
    kvmprof report --format json --limit 0 >report.json

    check report.json '.lost_samples == 0 and (INDEX(.vms[]; .name)
        | .vm2.shares.guest_kernel > 0.9 and .vm2.symbols[0].symbol == "chacha_permute"
        and .vm3.shares.host_kernel > 0.9 and any(.vm3.symbols[:5][]; .symbol == "vmx_vcpu_run"))'
    # A period that the kernel tunes would restart the tick of every nohz_full CPU.
    check report.json '[.vms[].symbols[] | .period / .samples] | unique | length == 1'
    # Each sample of a guest ends its run with an NMI, which the emulator counts.
    check report.json --argjson nmis "$(nmi-exits | wc -l)" "$jq_helpers"'
        $nmis > 500 and (sum(.vms[].samples | .guest_kernel + .guest_user) | near($nmis; 0.02))'
    # The host does little for vm2 but handle interrupts, where the kernel gives the guest's address.
    check report.json "$jq_helpers"'all(.vms[]; .samples.host_kernel > 50
        and sum(.symbols[] | select(.mode == "host_kernel" and .symbol == null) | .samples)
            < 0.01 * .samples.host_kernel)'
}

test_record_tells_the_guest_from_the_host_and_names_both() {
    expect_both_sides_named 5000
}

test_top_shows_a_guests_functions() {
    guest load vm3 kernel
    kvmprof top --domain vm3 --interval 1 -n 1 --format json >top.json
    check top.json '.vms[0] | .symbols[0].symbol == "chacha_permute" and .shares.guest_kernel > 0.9'
}

test_exits_have_their_vmx_reasons() {
    # shellcheck source=tests/lab/cases/exits.sh
    . /src/tests/lab/cases/exits.sh
    start_vmm --cpuids 3000 --ports 500
    around_a_burst kvmprof exits --by target --no-guest-memory
    check all.json "$jq_helpers"'
        sum(.[].exits[] | select(.reason == "CPUID") | .count) == 3000
        and sum(.[].exits[] | select(.reason == "IO_INSTRUCTION") | .count) == 501
        and sum(.[].exits[] | select(.reason == "IO_INSTRUCTION") | .vmm_s) > 0.05
        and sum(.[].targets[] | select(.target == "write port 0x80") | .count) == 500'
}

# expect_cycles_by_side IPC-TOLERANCE
expect_cycles_by_side() {
    guest pin vm2 1
    guest load vm2 user
    taskset -c 0 kvmprof stat -d vm2 -e cycles,instructions,cycles:GH --duration 500ms --format json >stat.json
    check stat.json --argjson tolerance "$1" "$jq_helpers"'.duration_s as $s | .vms[0] | .counters as [$pair, $_, $both]
        | ($pair.total | near(2e8 * $s; 0.05) and near($both.total; 0.01))
        and $pair.host > 0 and $pair.host < 0.05 * $pair.guest
        and (.metrics[] | select(.metric == "ipc") | .guest | near(1; $tolerance))'
}

test_stat_splits_cycles_by_side() {
    expect_cycles_by_side 0.001
}

test_why_names_a_neighbour_and_gives_the_ipc() {
    virsh -q 'vcpupin vm2 0 1; vcpupin vm3 0 1'
    guest load vm2 user
    guest load vm3 user
    taskset -c 0 kvmprof why vm2 --duration 1 --no-guest-memory --format json >why.json
    check why.json "$jq_helpers"'.verdict == "neighbour" and .culprit.name == "vm3"
        and (.budget.waiting | near(0.5; 0.1)) and (.budget.guest | near(0.5; 0.15))
        and (.guest_ipc | near(1; 0.001))'
}
