# shellcheck shell=bash
# hosts: amd64-6.1 amd64-6.12

report() {
    kvmprof report --format json "$@" >report.json
}

test_three_guests_are_told_apart() {
    guest load vm1 user 0
    guest load vm2 kernel
    guest load vm3 exits
    kvmprof record --duration 4 -o all.data
    kvmprof record --guest-only -o guest.data -- sleep 2

    report -i all.data
    # Under emulation a guest's own tick takes 15 to 30% of its time, and cpu-clock gives it the
    # world switch, which is half of each exit.
    check report.json 'INDEX(.vms[]; .name) | .vm1.shares.guest_user > 0.6
        and .vm2.symbols[0].symbol == "chacha_permute"
        and .vm3.shares.host_kernel > ([0.3, 1.5 * .vm1.shares.host_kernel] | max)'
    check report.json '.vms[] | select(.name == "vm3")
        | any(.symbols[]; .module == "kvm" and .symbol != null)'
    # Three busy vCPUs share two CPUs, and each second of a vCPU is counted once.
    # shellcheck disable=SC2016 # jq's variable.
    check report.json '.duration_s as $s | all(.vms[].vcpus[]; (.time_s | add) / $s | . > 0.9 and . < 1.1)
        and ([.vms[].time_s.waiting] | add) > $s / 2
        and (.vms[] | select(.name == "vm1") | .vcpus[1].time_s.idle > $s * 0.7)'
    report -i guest.data
    check report.json 'all(.vms[]; .samples.host_kernel + .samples.host_user == 0)
        and ([.vms[].total_samples] | add) > 100'
    if grep -l '<taint' /run/libvirt/qemu/*.xml; then fail "a domain is tainted"; fi
}

test_the_rate_is_the_one_asked_for() {
    guest load vm3 user
    for rate in '-F 200' '-c 5000000'; do
        # shellcheck disable=SC2086 # An option and its value.
        kvmprof record -d vm3 --no-guest-memory $rate --duration 1 -o rate.data
        report -i rate.data --vcpu 0
        check report.json '.vms[0] | .total_samples / (.time_s.guest + .time_s.host) | . > 120 and . < 240'
    done
}

has_samples() {
    kvmprof report -i "$1" >/dev/null 2>&1
}

test_signals_end_two_recorders() {
    guest load vm2 kernel
    kvmprof record -d vm2 -o term.data -- sleep 300 &
    local term=$!
    kvmprof record -d vm2 -o kill.data -- sleep 301 &
    local kill=$!
    wait_for 20 has_samples term.data
    wait_for 20 has_samples kill.data
    kill -TERM $term
    kill -KILL $kill
    wait $term
    report -i term.data
    check report.json '.notes == [] and .vms[0].total_samples > 0'
    report -i kill.data
    check report.json '(.notes[0] | test("cut off")) and .vms[0].total_samples > 0'
    wait_for 10 nothing_is_left
}

nothing_is_left() {
    ! pgrep -f '^sleep 30[01]' && ! pgrep -r RSD kvmprof &&
        bpftool -j prog show | jq -e 'all(.[]; .type | test("tracing|tracepoint|perf_event") | not)'
}

test_a_ring_that_overflows_counts_its_losses() {
    guest load vm3 user
    # The command stops the recorder for longer than a ring lasts.
    # shellcheck disable=SC2016 # For the inner shell.
    kvmprof record -d vm3 --no-guest-memory -F 1000 -o lost.data -- \
        sh -c 'kill -STOP $PPID; sleep 6; kill -CONT $PPID; sleep 0.5'
    report -i lost.data
    check report.json '.lost_samples > 0'
}
