# shellcheck shell=bash
# shellcheck disable=SC2016 # jq expands these variables.
# hosts: intel-6.1
# Compares what kvmprof scales up from short windows with the truth. Times repeat on the Intel host.

# start_load CPU VMM-ARGUMENT...: starts a VMM, and sets $vmm.
start_load() {
    taskset -pc 0 $BASHPID >/dev/null
    rm -f bursts
    taskset -c "$1" vmm "${@:2}" >bursts &
    vmm=$!
    wait_for 20 grep -qs ready bursts
}

# start_storm CPU VMM-ARGUMENT...: the same with a burst that lasts, whose option comes last.
start_storm() {
    start_load "$@" 4000000000
    kill -USR1 "$vmm"
}

kvm_exits() {
    cat "/sys/kernel/debug/kvm/$vmm"-*/exits
}

test_keeps_the_count_exact_and_marks_the_rest() { # slow
    # Up to 0.9 s of exits after the last window get no reason, so the storm must last far longer.
    start_load 1 --cpuids 750000
    local before
    before=$(kvm_exits)
    kvmprof record --pid "$vmm" --no-guest-memory -o storm.data -- \
        sh -c "kill -USR1 $vmm; until grep -q done bursts; do sleep 0.2; done"
    kvmprof exits -i storm.data --format json >exits.json 2>stderr
    grep 'are estimates' stderr
    check exits.json --argjson kvm $(($(kvm_exits) - before)) '.estimated and (.vms[0]
        | .count == $kvm and ([.exits[].count] | add) == $kvm
        and (.exits[0] | (.reason | ascii_downcase) == "cpuid" and .count > 700000 and .halted_s == null))'
}

# The AMD hosts run this, and rare/estimates does.
expect_blame_beside_a_storm() {
    start_storm 1 --spins 4000000000 --cpuids
    local victim=$vmm
    taskset -c 1 sh -c 'while :; do :; done' &
    start_storm 0 --handoff --ports
    kvmprof why --pid "$victim" --pid "$vmm" --duration 10 --no-guest-memory --format json >why.json
    check why.json --argjson pid "$victim" '.blame_estimated and (.vms[] | select(.pid == $pid)
        | any(.vcpus[]; (.budget.waiting - 0.5 | fabs) < 0.1)
        and .cause != null and (.loss - 0.5 | fabs) < 0.1 and .waited_for[0].name == "sh"
        and (.waited_for[1].share // 0) < 0.1
        and (.waited_for[0].share > 0.8 or any(.evidence[]; test("no holder seen"))))'
}

test_scales_up_the_counters_of_a_thread_in_a_storm_of_switches() { # slow
    start_storm 1 --handoff --ports
    kvmprof monitor --pid "$vmm" --textfile metrics --interval 1 --duration 3
    grep 'source_estimated{source="counters"} 1' metrics
    kvmprof stat --pid "$vmm" -e cycles --per-vcpu --duration 300ms --format json >stat.json
    local rate
    rate=$(awk '/^kvmprof_events_total.*"cycles".*side="(guest|host)"/ { cycles += $NF }
        /^kvmprof_vcpu_seconds_total.*"(guest|exits|vmm|undivided)"/ { seconds += $NF }
        END { print cycles / seconds }' metrics)
    jq --argjson rate "$rate" '.vms[0].vcpus[0] | $rate / (.counters[0].total / .metrics[0].total)' \
        stat.json | tee ratio.json
    check ratio.json '(. - 1 | fabs) < 0.15'
}
